apiVersion: v1
kind: Namespace
metadata:
  name: nodeimage-system
  labels:
    # The daemon uses the host's network and mounts the runtime's folders.
    pod-security.kubernetes.io/enforce: privileged
