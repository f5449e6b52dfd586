apiVersion: nodeimage.dev/v1alpha1
kind: ImageCachePolicy
metadata:
  name: ml
spec:
  namespaces: [training, serving]
  maxBytesPerNode: 200Gi
  allowPin: true
