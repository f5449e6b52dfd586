{{- /* One Role a namespace, however many entries name it. */ -}}
{{- $names := dict }}
{{- $whole := dict }}
{{- range .Values.pullSecrets }}
{{- $_ := set $names .namespace (concat (get $names .namespace | default list) (.names | default list) | uniq) }}
{{- if not .names }}{{ $_ := set $whole .namespace true }}{{ end }}
{{- end }}
{{- range $namespace, $secrets := $names }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeimage-pull-secrets
  namespace: {{ quote $namespace }}
  labels: {{- include "nodeimage.labels" (list $ "daemon") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    {{- if not (hasKey $whole $namespace) }}
    resourceNames: {{ toJson $secrets }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeimage-pull-secrets
  namespace: {{ quote $namespace }}
  labels: {{- include "nodeimage.labels" (list $ "daemon") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeimage-pull-secrets}
subjects:
  - {kind: ServiceAccount, name: nodeimage-daemon, namespace: {{ quote $.Release.Namespace }}}
  {{- if not (has "virtualNodes" (include "nodeimage.leftOut" $ | fromYaml).features) }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeimage:nodes"}
  {{- end }}
{{- end }}
