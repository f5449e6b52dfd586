apiVersion: v2
name: nodeimage
description: Puts container images on Kubernetes nodes before pods need them, and keeps them there
type: application
# A test keeps both equal to the version in package.json.
version: 0.2.0
appVersion: 0.2.0
# Admission policies, and service account tokens that name their node.
kubeVersion: ">=1.30.0-0"
keywords: [images, pre-pull, cache, containerd]
annotations:
  artifacthub.io/license: Apache-2.0
