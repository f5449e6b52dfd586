apiVersion: nodeimage.dev/v1alpha1
kind: NodeUpgradeJob
metadata:
  name: to-v1-2-0
spec:
  version: v1.2.0
  image: registry.example.com/platform/nodeimage
  labelSelector:
    matchLabels: {site: edge}
  checkItems: [disk, mem]
  timeoutSeconds: 600
  drain: true
