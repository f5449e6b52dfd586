{{- /*
Copy this file into your chart's templates. Before each upgrade it warms the images of the new templates, and it stops
the upgrade if they cannot be pulled. It takes these values:

warm:
  image: registry.example.com/nodeimage:0.2.0
  templates: [deployment.yaml]   # those with pods, and with their service accounts
  pullSecrets: [registry]        # those that the pods log in with
  args: []                       # more flags, such as --min-nodes=90%
*/ -}}
{{- define "nodeimage-warm.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name | trunc 58 | trimSuffix "-" }}-warm
namespace: {{ quote $root.Release.Namespace }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- $name := print (.Release.Name | trunc 58 | trimSuffix "-") "-warm" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodeimage-warm.metadata" (list . -3) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodeimage-warm.metadata" (list . -3) | nindent 2 }}
rules:
  - {apiGroups: [nodeimage.dev], resources: [namespacedimagecaches], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  {{- with .Values.warm.pullSecrets }}
  # A cache may name only Secrets that its author can read.
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodeimage-warm.metadata" (list . -2) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodeimage-warm.metadata" (list . -2) | nindent 2 }}
data:
  {{- range $index, $file := required "warm.templates must name the templates to warm" .Values.warm.templates }}
  manifest-{{ $index }}.yaml: {{ include (print $.Template.BasePath "/" $file) $ | toJson }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "nodeimage-warm.metadata" (list . -1) | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      {{- with .Values.warm.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: warm
          image: {{ required "warm.image must name nodeimage's image" .Values.warm.image | quote }}
          args:
            - warm
            - --namespace={{ .Release.Namespace }}
            - --filename=/manifests
            # Within the five minutes that Helm gives a hook. Raise it in warm.args, and with it Helm's --timeout.
            - --timeout-seconds=270
            {{- range .Values.warm.args }}
            - {{ quote . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: manifests, mountPath: /manifests, readOnly: true}
      volumes:
        - name: manifests
          configMap: {name: {{ $name }}}
