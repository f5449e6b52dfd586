# Generated from config/rbac/controller.yaml by "make generate". Do not edit.
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: nodeimage-controller
    namespace: nodeimage-system
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-controller
  rules:
    - apiGroups:
        - ""
      resources:
        - nodes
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
        - create
        - patch
        - delete
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages/status
      verbs:
        - update
    - apiGroups:
        - nodeimage.dev
      resources:
        - imagecaches
        - namespacedimagecaches
      verbs:
        - list
        - watch
        - delete
    - apiGroups:
        - nodeimage.dev
      resources:
        - imagecachepolicies
      verbs:
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - imagecaches/status
        - namespacedimagecaches/status
      verbs:
        - update
    - apiGroups:
        - apps
      resources:
        - deployments
        - statefulsets
        - daemonsets
      verbs:
        - list
        - watch
    - apiGroups:
        - batch
      resources:
        - jobs
        - cronjobs
      verbs:
        - list
        - watch
    - apiGroups:
        - ""
      resources:
        - pods
        - serviceaccounts
      verbs:
        - list
        - watch
    - apiGroups:
        - node.k8s.io
      resources:
        - runtimeclasses
      verbs:
        - list
        - watch
    - apiGroups:
        - ""
      resources:
        - nodes
      verbs:
        - patch
    - apiGroups:
        - nodeimage.dev
      resources:
        - edgeclusters
      verbs:
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - edgeclusters/status
      verbs:
        - update
    - apiGroups:
        - coordination.k8s.io
      resources:
        - leases
      resourceNames:
        - nodeimage-reporter
      verbs:
        - get
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - imageprepulljobs
      verbs:
        - list
        - watch
        - delete
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeupgradejobs
      verbs:
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodetasks
      verbs:
        - get
        - list
        - watch
        - create
        - patch
        - delete
    - apiGroups:
        - nodeimage.dev
      resources:
        - imageprepulljobs/status
        - nodeupgradejobs/status
        - nodetasks/status
      verbs:
        - update
    - apiGroups:
        - nodeimage.dev
      resources:
        - imageevictions
      verbs:
        - list
        - watch
        - delete
    - apiGroups:
        - ""
      resources:
        - pods/eviction
      verbs:
        - create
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
    name: nodeimage-controller
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: nodeimage-controller
  subjects:
    - kind: ServiceAccount
      name: nodeimage-controller
      namespace: nodeimage-system
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: nodeimage-controller
    namespace: nodeimage-system
  rules:
    - apiGroups:
        - coordination.k8s.io
      resources:
        - leases
      verbs:
        - get
        - list
        - watch
        - create
    - apiGroups:
        - coordination.k8s.io
      resources:
        - leases
      resourceNames:
        - nodeimage-controller
      verbs:
        - update
        - patch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: nodeimage-controller
    namespace: nodeimage-system
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: nodeimage-controller
  subjects:
    - kind: ServiceAccount
      name: nodeimage-controller
      namespace: nodeimage-system
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: nodeimage-controller
    namespace: kube-node-lease
  rules:
    - apiGroups:
        - coordination.k8s.io
      resources:
        - leases
      verbs:
        - get
        - list
        - watch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: nodeimage-controller
    namespace: kube-node-lease
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: nodeimage-controller
  subjects:
    - kind: ServiceAccount
      name: nodeimage-controller
      namespace: nodeimage-system
