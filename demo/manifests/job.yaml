apiVersion: nodeimage.dev/v1alpha1
kind: ImagePrePullJob
metadata: { name: release }
spec:
  imagePrePullTemplate:
    images: [REGISTRY/tools/crane:v1]
    concurrency: 3
