# Generated from config/rbac/reporter.yaml by "make generate". Do not edit.
- apiVersion: v1
  kind: Namespace
  metadata:
    name: nodeimage-reporter
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: nodeimage-reporter
    namespace: nodeimage-reporter
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-reporter
  rules:
    - apiGroups:
        - ""
      resources:
        - nodes
        - pods
        - services
        - events
      verbs:
        - list
        - watch
    - apiGroups:
        - apps
      resources:
        - deployments
        - daemonsets
        - statefulsets
      verbs:
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
      verbs:
        - list
        - watch
    - apiGroups:
        - ""
      resources:
        - namespaces
      resourceNames:
        - kube-system
      verbs:
        - get
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: nodeimage-reporter
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: nodeimage-reporter
  subjects:
    - kind: ServiceAccount
      name: nodeimage-reporter
      namespace: nodeimage-reporter
