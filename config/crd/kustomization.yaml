# Generated from src/api by "make generate". Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nodeimages.yaml
  - imagecaches.yaml
  - namespacedimagecaches.yaml
  - imagecachepolicies.yaml
  - imageprepulljobs.yaml
  - nodeupgradejobs.yaml
  - nodetasks.yaml
  - nodeinventories.yaml
  - imageevictions.yaml
  - edgeclusters.yaml
  - reportedobjects.yaml
