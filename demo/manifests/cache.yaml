apiVersion: nodeimage.dev/v1alpha1
kind: ImageCache
metadata: { name: tools }
spec:
  images: [REGISTRY/tools/kubectl:v1, REGISTRY/tools/etcd:v1]
  labelSelector:
    matchLabels: { pool: workers }
  concurrency: 2
---
apiVersion: nodeimage.dev/v1alpha1
kind: NodeImage
metadata: { name: worker-3 }
spec:
  images:
    REGISTRY/tools/crane:
      tags: [{ tag: v2 }] # the registry has no such tag
