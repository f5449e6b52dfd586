{{/* The daemon's values, with the preset's in place of those that are unset. */}}
{{- define "nodeimage.daemonValues" -}}
{{- $daemon := deepCopy .Values.daemon -}}
{{- range $key, $value := get (.Files.Get "files/presets.yaml" | fromYaml) .Values.preset }}
{{- $_ := set $daemon $key (get $daemon $key | default $value) }}
{{- end }}
{{- /* /var/run is a link to /run on a node, but in a pod it holds the service account's token. */ -}}
{{- $_ := set $daemon "runtimeEndpoint" (regexReplaceAll "^/var/run/" (trimPrefix "unix://" $daemon.runtimeEndpoint) "/run/") }}
{{- toYaml $daemon }}
{{- end }}

{{/*
daemon.affinity, with our rules added to each of its terms. A daemon can never start on a virtual node, and each such
pod would count against a rolling update's maxUnavailable for good.
*/}}
{{- define "nodeimage.daemonAffinity" -}}
{{- $rules := list
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet"))
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "nodeimage.dev/daemon" "operator" "NotIn" "values" (list "false"))
-}}
{{- $affinity := deepCopy (.affinity | default dict) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $rules) }}{{ end -}}
{{- mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toYaml -}}
{{- end }}

{{/*
The node's paths that the daemon mounts, by path; docs/security.md gives the reason for each. A folder that is missing
is made, so that a wrong path shows as a message in the NodeImage and not as a pod that never starts.
The socket's folder is mounted because the runtime makes a new socket when it restarts.
*/}}
{{- define "nodeimage.hostPaths" -}}
{{- $paths := dict -}}
{{- range append .runtimeConfigDirs (dir .runtimeEndpoint) }}
{{- $_ := set $paths (clean .) (dict "readOnly" true "type" "DirectoryOrCreate") }}
{{- end }}
{{- range compact (values .credentialProvider) }}
{{- $_ := set $paths (clean .) (dict "readOnly" true) }}
{{- end }}
{{- $_ := set $paths (clean .runtimeRoot) (dict "readOnly" (eq .backend "cri") "type" "DirectoryOrCreate") }}
{{- $_ := set $paths (clean .dataDir) (dict "readOnly" false "type" "DirectoryOrCreate") }}
{{- range .extraHostPaths }}
{{- $_ := set $paths (clean .path) (dict "readOnly" (dig "readOnly" true .)) }}
{{- end }}
{{- toYaml $paths }}
{{- end }}

{{/*
The containers and volumes that take the daemon's place under daemon.unpin: (list . VALUES). They are in the same
DaemonSet, so that a node's daemon has ended before its pins are released. The pod is ready once they are.
*/}}
{{- define "nodeimage.unpin" -}}
{{- $root := first . -}}
{{- $socket := (last .).runtimeEndpoint -}}
{{- $resources := (last .).resources | default dict -}}
automountServiceAccountToken: false
terminationGracePeriodSeconds: 1
initContainers:
  - name: unpin
    image: {{ include "nodeimage.image" $root | quote }}
    imagePullPolicy: {{ $root.Values.image.pullPolicy }}
    args: [unpin, {{ print "--runtime-endpoint=" $socket | quote }}]
    resources: {{ toJson $resources }}
    securityContext:
      runAsUser: 0
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      seccompProfile: {type: RuntimeDefault}
      seLinuxOptions: {type: spc_t}
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: socket, mountPath: {{ quote $socket }}, readOnly: true}
containers:
  - name: done
    image: {{ include "nodeimage.image" $root | quote }}
    imagePullPolicy: {{ $root.Values.image.pullPolicy }}
    command: [/opt/nodeimage/bin/node, --eval, "setInterval(() => {}, 3600_000)"]
    resources: {{ toJson $resources }}
    securityContext: {{- include "nodeimage.restricted" $root | nindent 6 }}
volumes:
  - name: socket
    hostPath: {path: {{ quote $socket }}, type: Socket}
{{- end }}
