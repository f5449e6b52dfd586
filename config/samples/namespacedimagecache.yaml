apiVersion: nodeimage.dev/v1alpha1
kind: NamespacedImageCache
metadata:
  name: shop
  namespace: default
spec:
  workloads:
    - labelSelector:
        matchLabels: {app.kubernetes.io/part-of: shop}
  revisionHistoryLimit: 2
