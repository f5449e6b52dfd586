{{/*
A cluster takes one release, so objects have fixed names. Helpers that take a list want the root context first:
include "nodeimage.labels" (list . "daemon")
*/}}

{{/* The controller removes it, once the daemon has filled the node. It is startupTaintKey in src. */}}
{{- define "nodeimage.startupTaint" }}nodeimage.dev/warming{{ end }}

{{- define "nodeimage.selector" -}}
app.kubernetes.io/name: nodeimage
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* (list . COMPONENT), and optionally more labels, which win over commonLabels and lose to our own. */}}
{{- define "nodeimage.labels" -}}
{{- $root := first . -}}
{{- $own := include "nodeimage.selector" . | fromYaml -}}
{{- $more := gt (len .) 2 | ternary (last .) nil | default dict -}}
{{- merge $own (dict "app.kubernetes.io/instance" $root.Release.Name) $more ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{/* The metadata of a namespaced object: (list . NAME COMPONENT), and optionally more labels. */}}
{{- define "nodeimage.metadata" -}}
{{- $root := first . -}}
name: {{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
labels: {{- include "nodeimage.labels" (prepend (slice . 2) $root) | nindent 2 }}
{{- end }}

{{- define "nodeimage.image" -}}
{{- $image := .Values.image -}}
{{- if kindIs "float64" $image.tag }}{{ fail "image.tag was read as a number, which turns 1.10 into 1.1: put it in quotes" }}{{ end -}}
{{- required "set image.repository to where \"make image\" pushed the image" $image.repository -}}
:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{/* The objects of config/rbac/NAME.yaml, in the release's namespace: (list . NAME). */}}
{{- define "nodeimage.rbac" -}}
{{- $root := first . -}}
{{- $file := printf "generated/rbac/%s.yaml" (index . 1) -}}
{{- $text := $root.Files.Get $file | required (printf "%s is missing: run \"make generate\"" $file) -}}
{{- $labels := include "nodeimage.labels" . | fromYaml -}}
{{- $leftOut := include "nodeimage.leftOut" $root | fromYaml -}}
{{- range $text | replace "namespace: nodeimage-system" (printf "namespace: %q" $root.Release.Namespace) | fromYamlArray }}
{{- include "nodeimage.lessLeftOut" (list $leftOut (merge . (dict "metadata" (dict "labels" $labels)))) }}
{{- end }}
{{- end }}

{{/* A pod's metadata: (list . COMPONENT VALUES CONFIG). CONFIG is any text that it reads from a ConfigMap of ours, so
that a change replaces the pod. */}}
{{- define "nodeimage.podMetadata" -}}
{{- $values := index . 2 -}}
{{- $annotations := merge dict ($values.podAnnotations | default dict) -}}
{{- with index . 3 }}{{ $_ := set $annotations "nodeimage.dev/config" (sha256sum .) }}{{ end -}}
labels: {{- include "nodeimage.labels" (list (first .) (index . 1) $values.podLabels) | nindent 2 }}
{{- with $annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The fields of a pod's spec that every component takes from its values: (list . VALUES), and optionally a taint's key
that it tolerates whatever they say.
*/}}
{{- define "nodeimage.placement" -}}
{{- $values := index . 1 -}}
enableServiceLinks: false
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- $tolerations := $values.tolerations | default list }}
{{- range slice . 2 }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") | uniq }}{{ end }}
{{- with $tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A container's image, resources and probes, with its --metrics-address on PORT: (list . VALUES PORT). */}}
{{- define "nodeimage.container" -}}
{{- $root := first . -}}
image: {{ include "nodeimage.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with (index . 1).resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  - {name: metrics, containerPort: {{ index . 2 | int }}, protocol: TCP}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* A container's securityContext that meets the "restricted" Pod Security Standard. */}}
{{- define "nodeimage.restricted" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Fails if the daemons' role covers a component's Secret: (list . VALUES_KEY SECRET_NAME DESCRIPTION). */}}
{{- define "nodeimage.refuseReadable" -}}
{{- $root := first . -}}
{{- $key := index . 1 -}}
{{- $secret := index . 2 -}}
{{- $namespace := (get $root.Values $key).namespace -}}
{{- $readable := eq $namespace $root.Release.Namespace -}}
{{- range $root.Values.pullSecrets -}}
{{- if and (eq .namespace $namespace) (or (not .names) (has $secret .names)) }}{{ $readable = true }}{{ end -}}
{{- end -}}
{{- if $readable -}}
{{- fail (printf "every daemon could read %s in %s: set %s.namespace to one that is neither the release's nor under pullSecrets" (index . 3) $namespace $key) -}}
{{- end -}}
{{- end }}
