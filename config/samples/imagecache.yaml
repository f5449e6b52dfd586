apiVersion: nodeimage.dev/v1alpha1
kind: ImageCache
metadata:
  name: models
spec:
  images:
    - registry.example.com/team/model:v3
  workloads:
    - {kind: Deployment, namespace: serving, name: inference}
  labelSelector:
    matchLabels: {pool: gpu}
  pullSecrets:
    - {namespace: nodeimage-system, name: team-registry}
  concurrency: 10%
  pullPolicy:
    timeoutSeconds: 1800
  # Asks the registry again each night, in case a tag has moved.
  schedule: "0 3 * * *"
  timeZone: Europe/Paris
  holdNewNodes:
    timeoutSeconds: 900
