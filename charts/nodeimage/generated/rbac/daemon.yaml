# Generated from config/rbac/daemon.yaml by "make generate". Do not edit.
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: nodeimage-daemon
    namespace: nodeimage-system
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-daemon
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
      verbs:
        - get
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages/status
        - nodetasks/status
        - nodeinventories/status
        - imageevictions/status
      verbs:
        - update
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodetasks
        - imageevictions
      verbs:
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeinventories
      verbs:
        - list
        - watch
        - create
    - apiGroups:
        - ""
      resources:
        - nodes
      verbs:
        - get
    - apiGroups:
        - ""
      resources:
        - events
      verbs:
        - create
        - patch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: nodeimage-daemon
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: nodeimage-daemon
  subjects:
    - kind: ServiceAccount
      name: nodeimage-daemon
      namespace: nodeimage-system
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: nodeimage-daemon
    namespace: nodeimage-system
  rules:
    - apiGroups:
        - coordination.k8s.io
      resources:
        - leases
      verbs:
        - create
        - patch
        - delete
    - apiGroups:
        - ""
      resources:
        - secrets
      verbs:
        - get
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: nodeimage-daemon
    namespace: nodeimage-system
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: nodeimage-daemon
  subjects:
    - kind: ServiceAccount
      name: nodeimage-daemon
      namespace: nodeimage-system
