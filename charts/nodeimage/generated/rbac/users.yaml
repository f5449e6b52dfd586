# Generated from scripts/generate/user-roles.ts by "make generate". Do not edit.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-aggregate-to-view
    labels:
      rbac.authorization.k8s.io/aggregate-to-view: "true"
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - namespacedimagecaches
      verbs:
        - get
        - list
        - watch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-aggregate-to-edit
    labels:
      rbac.authorization.k8s.io/aggregate-to-edit: "true"
      rbac.authorization.k8s.io/aggregate-to-admin: "true"
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - namespacedimagecaches
      verbs:
        - get
        - list
        - watch
        - create
        - update
        - patch
        - delete
        - deletecollection
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-viewer
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
        - imagecaches
        - namespacedimagecaches
        - imagecachepolicies
        - imageprepulljobs
        - nodeupgradejobs
        - nodetasks
        - nodeinventories
        - imageevictions
        - edgeclusters
        - reportedobjects
      verbs:
        - get
        - list
        - watch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-editor
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
        - imagecaches
        - namespacedimagecaches
        - imagecachepolicies
        - imageprepulljobs
        - nodeupgradejobs
        - nodetasks
        - nodeinventories
        - imageevictions
        - edgeclusters
        - reportedobjects
      verbs:
        - get
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
        - imagecaches
        - namespacedimagecaches
        - imagecachepolicies
        - imageprepulljobs
      verbs:
        - create
        - update
        - patch
        - delete
        - deletecollection
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-evictor
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
        - imagecaches
        - namespacedimagecaches
        - imagecachepolicies
        - imageprepulljobs
        - nodeupgradejobs
        - nodetasks
        - nodeinventories
        - imageevictions
        - edgeclusters
        - reportedobjects
      verbs:
        - get
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - imageevictions
      verbs:
        - create
        - delete
        - deletecollection
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: nodeimage-upgrader
  rules:
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeimages
        - imagecaches
        - namespacedimagecaches
        - imagecachepolicies
        - imageprepulljobs
        - nodeupgradejobs
        - nodetasks
        - nodeinventories
        - imageevictions
        - edgeclusters
        - reportedobjects
      verbs:
        - get
        - list
        - watch
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodeupgradejobs
      verbs:
        - create
        - update
        - patch
        - delete
        - deletecollection
    - apiGroups:
        - nodeimage.dev
      resources:
        - nodetasks
      verbs:
        - patch
