apiVersion: nodeimage.dev/v1alpha1
kind: ImagePrePullJob
metadata: { name: typo }
spec:
  imagePrePullTemplate:
    images: [REGISTRY/tools/crame:v1]
    concurrency: 1
    failureTolerate: "0.4" # one node in three may fail, so the second failure stops it
