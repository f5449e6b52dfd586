{{/*
The daemon's values for some nodes: (list . POOL), where an empty POOL stands for the nodes that are in no pool.
What a preset can say comes from the pool alone, or else from "daemon", and from the preset where that is unset.
*/}}
{{- define "nodeimage.daemonValues" -}}
{{- $root := first . -}}
{{- $pool := last . -}}
{{- $daemon := deepCopy $root.Values.daemon -}}
{{- $own := $pool | default $root.Values.daemon -}}
{{- $presets := $root.Files.Get "files/presets.yaml" | fromYaml -}}
{{- $preset := $presets.containerd -}}
{{- range $key, $value := get $presets ($pool.preset | default $root.Values.preset) }}{{ $_ := set $preset $key $value }}{{ end }}
{{- range list "backend" "runtimeEndpoint" "runtimeRoot" "runtimeConfigDirs" "containerdConfig" "kubeletRoot" "seLinuxType" }}
{{- $_ := set $daemon . (get $own . | default (get $preset .)) }}
{{- end }}
{{- $provider := $own.credentialProvider | default dict }}
{{- if ne (empty $provider.config) (empty $provider.binDir) }}{{ fail "credentialProvider needs both config and binDir" }}{{ end }}
{{- if and $preset.credentialProvider (not $provider.config) }}
{{- $provider = set $preset.credentialProvider "optional" true }}
{{- end }}
{{- $_ := set $daemon "credentialProvider" $provider }}
{{- $_ := set $daemon "extraHostPaths" (concat ($preset.extraHostPaths | default list) ($own.extraHostPaths | default list)) }}
{{- $_ := set $daemon "nodeSelector" (merge dict ($pool.nodeSelector | default dict) ($daemon.nodeSelector | default dict)) }}
{{- /* /var/run is a link to /run on a node, but in a pod it holds the service account's token. */ -}}
{{- $_ := set $daemon "runtimeEndpoint" (regexReplaceAll "^/var/run/" (trimPrefix "unix://" $daemon.runtimeEndpoint) "/run/") }}
{{- toYaml $daemon }}
{{- end }}

{{/*
daemon.affinity, with our rules added to each of its terms. A daemon can never start on a virtual node, and each such
pod would count against a rolling update's maxUnavailable for good. (list VALUES POOLS): it also keeps off those pools.
*/}}
{{- define "nodeimage.daemonAffinity" -}}
{{- $rules := list
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet"))
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "nodeimage.dev/daemon" "operator" "NotIn" "values" (list "false"))
-}}
{{- $affinity := deepCopy ((first .).affinity | default dict) -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity | default (list dict) -}}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $rules) }}{{ end -}}
{{- /* A node is outside a pool if any one label differs, and terms are alternatives: so each label gives a term. */ -}}
{{- range $pool := last . -}}
{{- $outside := list -}}
{{- range $term := $terms }}{{ range $key, $value := $pool.nodeSelector -}}
{{- $rule := dict "key" $key "operator" "NotIn" "values" (list $value) -}}
{{- $outside = append $outside (set (deepCopy $term) "matchExpressions" (append $term.matchExpressions $rule)) -}}
{{- end }}{{ end -}}
{{- $terms = $outside -}}
{{- end -}}
{{- mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) | toYaml -}}
{{- end }}

{{/*
The node's paths that the daemon mounts, by their path in its container; docs/security.md gives the reason for each. A folder that is missing
is made, so that a wrong path shows as a message in the NodeImage and not as a pod that never starts.
The socket's folder is mounted because the runtime makes a new socket when it restarts.
*/}}
{{- define "nodeimage.hostPaths" -}}
{{- $paths := dict -}}
{{- range append .runtimeConfigDirs (dir .runtimeEndpoint) }}
{{- $_ := set $paths (clean .) (dict "readOnly" true "type" "DirectoryOrCreate") }}
{{- end }}
{{- with .credentialProvider }}{{ if .config }}
{{- $_ := set $paths (clean .binDir) (dict "readOnly" true) }}
{{- /* A preset's config is missing on a node with no plugins. The daemon takes an empty file to say so. */}}
{{- $_ := set $paths (clean .config) (dict "readOnly" true "type" (.optional | empty | ternary "" "FileOrCreate")) }}
{{- end }}{{ end }}
{{- /* The rest of the kubelet's folder holds its keys and every pod's Secrets. */}}
{{- $_ := set $paths "/var/lib/kubelet/image_manager" (dict "readOnly" true "type" "DirectoryOrCreate" "source" (print (clean .kubeletRoot) "/image_manager")) }}
{{- if .kubeletLogins }}
{{- $_ := set $paths "/var/lib/kubelet/config.json" (dict "readOnly" true "type" "FileOrCreate" "source" (print (clean .kubeletRoot) "/config.json")) }}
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
      {{- with (last .).seLinuxType }}
      seLinuxOptions: {type: {{ quote . }}}
      {{- end }}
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
