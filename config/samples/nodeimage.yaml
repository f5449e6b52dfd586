apiVersion: nodeimage.dev/v1alpha1
kind: NodeImage
metadata:
  name: worker-1 # the node's name
spec:
  images:
    nginx:
      tags:
        - tag: stable
    registry.example.com/team/model:
      pullSecrets:
        - {namespace: nodeimage-system, name: team-registry}
      tags:
        - tag: v3
          priority: 10
          pullPolicy:
            timeoutSeconds: 1800
        # A one-off task: the entry goes five minutes after it finishes, and the image stays.
        - tag: nightly
          imagePullPolicy: Always
          pullPolicy:
            ttlSecondsAfterFinished: 300
