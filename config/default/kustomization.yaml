# What the chart installs with its default values. Name your image in a kustomization of your own: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crd
  - nodeimage.yaml
