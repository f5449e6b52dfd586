# Make one ServiceAccount here for each remote node.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeimage-remote
---
# policy.yaml confines these writes to what the same account created. Never apply this file without it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-remote-node
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [nodeimage-remote-workloads, nodeimage-remote-pull-secrets]
    verbs: [bind]
  # For pre-pulling.
  - apiGroups: [nodeimage.dev]
    resources: [imagecaches]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [nodeimage.dev]
    resources: [nodeimages]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-remote-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-remote-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:nodeimage-remote"}
---
# A node renews its token. policy.yaml confines this to its own account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeimage-remote-node
  namespace: nodeimage-remote
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-remote-node
  namespace: nodeimage-remote
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-remote-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:nodeimage-remote"}
---
# A node binds this to the daemons, in the one namespace that holds the logins of its pre-pulls.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-remote-pull-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# A node binds this to itself in each namespace that it creates.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-remote-workloads
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers, pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/exec, pods/attach, pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  # To see that a namespace is empty before it is deleted.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims, resourcequotas, limitranges]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
# Bind this to a node that has no node.resources.allocatable, and so measures what is free. It shows every pod's spec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-remote-capacity
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
