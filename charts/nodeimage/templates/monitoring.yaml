{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "nodeimage.metadata" (list $ "nodeimage" "monitoring" .labels) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames:
      - {{ quote $.Release.Namespace }}
      {{- range list $.Values.reporter $.Values.remoteNode }}
      {{- if .enabled }}
      - {{ quote .namespace }}
      {{- end }}
      {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: nodeimage}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      # The alerts and the dashboard go by these two labels.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: nodeimage-$1
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "nodeimage.metadata" (list $ "nodeimage" "monitoring" .labels) | nindent 2 }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodeimage.metadata" (list $ "nodeimage-dashboard" "monitoring" .labels) | nindent 2 }}
data:
  nodeimage.json: {{ $.Files.Get "generated/dashboard.json" | quote }}
{{- end }}
{{- end }}
