{{- $reporter := .Values.reporter -}}
{{- if $reporter.enabled }}
{{- $secret := $reporter.hubKubeconfigSecret }}
{{- include "nodeimage.refuseReadable" (list . "reporter" $secret "the hub's kubeconfig") }}
{{- /* The helpers take the namespace from the release. The user makes this one, with the Secret in it. */}}
{{- $root := dict "Values" .Values "Chart" .Chart "Release" (dict "Name" .Release.Name "Namespace" $reporter.namespace) }}
{{- $labels := include "nodeimage.labels" (list . "reporter") | fromYaml }}
{{- range .Files.Get "generated/rbac/reporter.yaml" | replace "namespace: nodeimage-reporter" (printf "namespace: %q" $reporter.namespace) | fromYamlArray }}
{{- if ne .kind "Namespace" }}
---
{{ merge . (dict "metadata" (dict "labels" $labels)) | toYaml }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodeimage.metadata" (list $root "nodeimage-reporter" "reporter") | nindent 2 }}
spec:
  replicas: 1
  # An old and a new reporter with different flags would undo each other's writes.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "nodeimage.selector" (list . "reporter") | nindent 6 }}
  template:
    metadata: {{- include "nodeimage.podMetadata" (list . "reporter" $reporter "") | nindent 6 }}
    spec:
      serviceAccountName: nodeimage-reporter
      {{- include "nodeimage.placement" (list . $reporter) | nindent 6 }}
      {{- with $reporter.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: reporter
          args:
            - reporter
            - --cluster-name={{ required "set reporter.clusterName to the name that you gave \"nodeimage fleet join\"" $reporter.clusterName }}
            {{- if $secret }}
            - --hub-kubeconfig=/etc/nodeimage/hub/kubeconfig
            {{- end }}
            {{- with $reporter.kinds }}
            - --kinds={{ join "," . }}
            {{- end }}
            {{- with $reporter.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            - --metrics-address=:8080
            - --log-level={{ .Values.logLevel }}
            {{- range $reporter.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $reporter.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "nodeimage.container" (list . $reporter 8080) | nindent 10 }}
          securityContext: {{- include "nodeimage.restricted" . | nindent 12 }}
      {{- if $secret }}
          volumeMounts:
            - {name: hub, mountPath: /etc/nodeimage/hub, readOnly: true}
      volumes:
        - name: hub
          secret:
            secretName: {{ quote $secret }}
            items: [{key: kubeconfig, path: kubeconfig}]
      {{- end }}
{{- end }}
