{{- $node := .Values.remoteNode -}}
{{- if $node.enabled }}
{{- $secret := $node.kubeconfigSecret }}
{{- include "nodeimage.refuseReadable" (list . "remoteNode" $secret "the remote kubeconfig") }}
{{- $token := dict "namespace" $node.namespace "name" "nodeimage-remote-token" }}
{{- include "nodeimage.refuseReadable" (list . "remoteNode" $token.name "the remote token") }}
{{- /* The helpers take the namespace from the release. The user makes this one, with the Secret in it. */}}
{{- $root := dict "Values" .Values "Chart" .Chart "Release" (dict "Name" .Release.Name "Namespace" $node.namespace) }}
{{- $metadata := include "nodeimage.metadata" (list $root "nodeimage-remote-node" "remote-node") }}
{{- $labels := include "nodeimage.labels" (list . "remote-node") }}
{{- $user := print "system:node:" $node.nodeName }}
{{- $groups := list "system:nodes" "nodeimage:nodes" }}
{{- $account := "/var/run/secrets/kubernetes.io/serviceaccount" }}

{{- $host := required "set remoteNode.apiServer.host to where pods in the remote cluster reach this cluster's API server" $node.apiServer.host }}
{{- $env := list (dict "name" "KUBERNETES_SERVICE_HOST" "value" $host) (dict "name" "KUBERNETES_SERVICE_PORT" "value" (toString (int $node.apiServer.port))) }}
{{- $own := dict "remote" (dict "kubeconfig_path" "/etc/nodeimage/remote/kubeconfig" "token_secret" $token) "pods" (dict "env" (concat $env (dig "pods" "env" list $node.config))) }}
{{- $config := mergeOverwrite (deepCopy $node.config) $own | toToml }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
# All that the account may do is act as its node, whose reach the Node authorizer limits to that node's own pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeimage-remote-node-identity
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [users]
    resourceNames: [{{ quote $user }}]
    verbs: [impersonate]
  - apiGroups: [""]
    resources: [groups]
    resourceNames: {{ toJson $groups }}
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeimage-remote-node-identity
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeimage-remote-node-identity}
subjects:
  - {kind: ServiceAccount, name: nodeimage-remote-node, namespace: {{ quote $node.namespace }}}
---
# The agent keeps its renewed remote token here. The chart gives it no data, so an upgrade leaves that alone.
apiVersion: v1
kind: Secret
metadata: {{- include "nodeimage.metadata" (list $root $token.name "remote-node") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $token.name }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-remote-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote $user }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data:
  node.toml: {{ quote $config }}
  kubeconfig: |
    current-context: local
    contexts:
      - name: local
        context: {cluster: local, user: node, namespace: {{ quote .Release.Namespace }}}
    clusters:
      - name: local
        cluster: {server: "https://kubernetes.default.svc", certificate-authority: {{ $account }}/ca.crt}
    users:
      - name: node
        user: {tokenFile: {{ $account }}/token, as: {{ quote $user }}, as-groups: {{ toJson $groups }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  # A Node has one agent.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "nodeimage.selector" (list . "remote-node") | nindent 6 }}
  template:
    metadata: {{- include "nodeimage.podMetadata" (list . "remote-node" $node $config) | nindent 6 }}
    spec:
      serviceAccountName: nodeimage-remote-node
      {{- include "nodeimage.placement" (list . $node) | nindent 6 }}
      {{- with $node.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: node
          args:
            - node
            - --provider=remote
            - --node-name={{ $node.nodeName }}
            - --config=/etc/nodeimage/local/node.toml
            - --kubeconfig=/etc/nodeimage/local/kubeconfig
            - --metrics-address=:8080
            - --log-level={{ .Values.logLevel }}
            {{- range $node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.podIP}
            {{- with $node.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "nodeimage.container" (list . $node 8080) | nindent 10 }}
          securityContext: {{- include "nodeimage.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: local, mountPath: /etc/nodeimage/local, readOnly: true}
            - {name: remote, mountPath: /etc/nodeimage/remote, readOnly: true}
      volumes:
        - name: local
          configMap: {name: nodeimage-remote-node}
        - name: remote
          secret:
            secretName: {{ quote $secret }}
{{- end }}
