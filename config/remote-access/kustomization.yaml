# For the cluster that runs a remote node's pods. It does not need nodeimage. See docs/remote-node.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
  - rbac.yaml
