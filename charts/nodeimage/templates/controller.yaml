{{- $controller := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodeimage.metadata" (list . "nodeimage-controller" "controller") | nindent 2 }}
spec:
  replicas: {{ int $controller.replicas }}
  selector:
    matchLabels: {{- include "nodeimage.selector" (list . "controller") | nindent 6 }}
  template:
    metadata: {{- include "nodeimage.podMetadata" (list . "controller" $controller "") | nindent 6 }}
    spec:
      serviceAccountName: nodeimage-controller
      {{- include "nodeimage.placement" (list . $controller (include "nodeimage.startupTaint" .)) | nindent 6 }}
      affinity:
        {{- with $controller.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "nodeimage.selector" (list . "controller") | nindent 20 }}
        {{- end }}
      containers:
        - name: controller
          args:
            - controller
            - --metrics-address=:8080
            - --log-level={{ .Values.logLevel }}
            {{- range without (include "nodeimage.leftOut" . | fromYaml).features "virtualNodes" }}
            - --no-{{ . }}
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $controller.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "nodeimage.container" (list . $controller 8080) | nindent 10 }}
          securityContext: {{- include "nodeimage.restricted" . | nindent 12 }}
{{- if gt (int $controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nodeimage.metadata" (list . "nodeimage-controller" "controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodeimage.selector" (list . "controller") | nindent 6 }}
{{- end }}
