apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nodeimage.yaml
  - imageprepulljob.yaml
  - nodeupgradejob.yaml
  - imagecache.yaml
  - namespacedimagecache.yaml
  - imagecachepolicy.yaml
