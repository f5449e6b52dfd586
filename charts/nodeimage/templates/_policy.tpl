{{/* The head of a policy, and its binding. The spec's fields follow, indented by two: (list . NAME). */}}
{{- define "nodeimage.policy" -}}
{{- $name := index . 1 -}}
{{- $labels := include "nodeimage.labels" (list (first .) "policy") -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{/*
What a policy matches: (list GROUP RESOURCES OPERATIONS), and optionally a namespace. The API server's defaults are
written out, since server-side apply takes each for a change.
*/}}
{{- define "nodeimage.policyMatch" -}}
matchConstraints:
  matchPolicy: Equivalent
  objectSelector: {}
  {{- if gt (len .) 3 }}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote (index . 3) }}}
  {{- else }}
  namespaceSelector: {}
  {{- end }}
  resourceRules:
    - apiGroups: [{{ quote (index . 0) }}]
      apiVersions: ["*"]
      resources: {{ toJson (index . 1) }}
      operations: {{ toJson (index . 2) }}
      scope: "*"
{{- end }}
