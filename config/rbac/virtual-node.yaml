# A virtual node acts as system:node:NAME, in the groups system:nodes and nodeimage:nodes: see src/kube/join/identity.ts.
# The Node authorizer gives it what a kubelet has. These bindings add the rest, and give kubelets nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-daemon}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeimage:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-node
  namespace: nodeimage-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-daemon}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeimage:nodes"}
---
# The CA of the certificate with which the API server calls the node.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-node
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeimage:nodes"}
---
# A remote node marks what it creates with this namespace's UID, which tells its cluster from others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-node-cluster-id
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-node-cluster-id
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-node-cluster-id}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeimage:nodes"}
