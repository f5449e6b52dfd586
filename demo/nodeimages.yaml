# The demo puts its registry's address in the place of REGISTRY.
apiVersion: nodeimage.dev/v1alpha1
kind: NodeImage
metadata: { name: worker-1 }
spec:
  images:
    REGISTRY/tools/kubectl:
      tags: [{ tag: v1, priority: 10 }]
    REGISTRY/tools/etcd:
      tags: [{ tag: v1, priority: 5 }]
    REGISTRY/tools/crane:
      tags: [{ tag: v1 }]
---
apiVersion: nodeimage.dev/v1alpha1
kind: NodeImage
metadata: { name: worker-2 }
spec:
  images:
    REGISTRY/tools/etcd:
      tags: [{ tag: v1 }]
---
apiVersion: nodeimage.dev/v1alpha1
kind: NodeImage
metadata: { name: worker-3 }
spec:
  images:
    REGISTRY/tools/crane:
      tags:
        - tag: v1
        - tag: v2 # the registry has no such tag
