# To add a rule, write it here and run "make generate", which copies it to the chart and config/default.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeimage-controller
  namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [nodeimage.dev]
    resources: [nodeimages]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [nodeimage.dev]
    resources: [nodeimages/status]
    verbs: [update]
  # It deletes a cache at its TTL.
  - apiGroups: [nodeimage.dev]
    resources: [imagecaches, namespacedimagecaches]
    verbs: [list, watch, delete]
  - apiGroups: [nodeimage.dev]
    resources: [imagecachepolicies]
    verbs: [list, watch]
  - apiGroups: [nodeimage.dev]
    resources: [imagecaches/status, namespacedimagecaches/status]
    verbs: [update]
  # For a cache's workloads and podSelector. It watches these only where a cache names them.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, serviceaccounts]
    verbs: [list, watch]
  # A pod's RuntimeClass has a say in which nodes it runs on.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # To remove the start-up taint, and to cordon for a drain.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # In a hub, it marks a cluster Offline when the Lease in that cluster's namespace runs out.
  - apiGroups: [nodeimage.dev]
    resources: [edgeclusters]
    verbs: [list, watch]
  - apiGroups: [nodeimage.dev]
    resources: [edgeclusters/status]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodeimage-reporter]
    verbs: [get, list, watch]
  # It deletes a job at its TTL.
  - apiGroups: [nodeimage.dev]
    resources: [imageprepulljobs]
    verbs: [list, watch, delete]
  - apiGroups: [nodeimage.dev]
    resources: [nodeupgradejobs]
    verbs: [list, watch]
  - apiGroups: [nodeimage.dev]
    resources: [nodetasks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [nodeimage.dev]
    resources: [imageprepulljobs/status, nodeupgradejobs/status, nodetasks/status]
    verbs: [update]
  # It deletes those that a killed "nodeimage evict" has left.
  - apiGroups: [nodeimage.dev]
    resources: [imageevictions]
    verbs: [list, watch, delete]
  # For a NodeUpgradeJob's drain, which also lists the node's pods.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-controller}
subjects:
  - {kind: ServiceAccount, name: nodeimage-controller, namespace: nodeimage-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeimage-controller
  namespace: nodeimage-system
rules:
  # It reads the daemons' Leases, and changes only the one that elects its leader.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodeimage-controller]
    verbs: [update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-controller
  namespace: nodeimage-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-controller}
subjects:
  - {kind: ServiceAccount, name: nodeimage-controller, namespace: nodeimage-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeimage-controller
  namespace: kube-node-lease
rules:
  # A daemon on a host shows that it is alive on its Node's Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-controller
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-controller}
subjects:
  - {kind: ServiceAccount, name: nodeimage-controller, namespace: nodeimage-system}
