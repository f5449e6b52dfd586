# In the cluster that is reported. "nodeimage fleet join" makes the reporter's identity in the hub.
# It has a namespace of its own, because daemons may read the Secrets of theirs, and the hub's kubeconfig is one.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeimage-reporter
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeimage-reporter
  namespace: nodeimage-reporter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-reporter
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services, events]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [nodeimage.dev]
    resources: [nodeimages]
    verbs: [list, watch]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-reporter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-reporter}
subjects:
  - {kind: ServiceAccount, name: nodeimage-reporter, namespace: nodeimage-reporter}
