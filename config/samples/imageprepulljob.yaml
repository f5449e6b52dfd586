apiVersion: nodeimage.dev/v1alpha1
kind: ImagePrePullJob
metadata:
  name: release-42
spec:
  imagePrePullTemplate:
    images:
      - nginx:stable
      - registry.example.com/team/model:v3
    labelSelector:
      matchLabels: {pool: gpu}
    imageSecrets: nodeimage-system/team-registry
    checkItems: [disk]
    concurrency: 10
    failureTolerate: "0.05"
    timeoutSeconds: 1800
    retryTimes: 2
  ttlSecondsAfterFinished: 86400
