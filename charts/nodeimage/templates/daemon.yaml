{{- $ca := .Values.extraCA }}
{{- if and $ca.pem $ca.configMap }}{{ fail "set extraCA.pem or extraCA.configMap, not both" }}{{ end }}
{{- if not (has (toString (dig "updateStrategy" "rollingUpdate" "maxSurge" 0 .Values.daemon)) (list "0" "0%")) }}
{{- fail "daemon.updateStrategy cannot have a maxSurge: a node's new daemon needs the port and the folders of its old one" }}
{{- end }}
{{- if $ca.pem }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodeimage.metadata" (list . "nodeimage-extra-ca" "daemon") | nindent 2 }}
data: {{- dict $ca.key $ca.pem | toYaml | nindent 2 }}
{{- end }}
{{- /* A DaemonSet for each pool, and one for the other nodes. A node is in the first pool that selects it. */}}
{{- $pools := .Values.nodePools | default list }}
{{- range $index, $pool := append $pools dict }}
{{- $earlier := slice $pools 0 $index }}
{{- range $earlier }}{{ if eq .name ($pool.name | default "") }}{{ fail (printf "nodePools has the name %s twice" .name) }}{{ end }}{{ end }}
{{- range $key, $value := $pool.nodeSelector }}
{{- if ne $value (dig $key $value ($.Values.daemon.nodeSelector | default dict)) }}
{{- fail (printf "the node pool %s and daemon.nodeSelector disagree on %s" $pool.name $key) }}
{{- end }}
{{- end }}
{{- with $ }}
{{- $daemon := include "nodeimage.daemonValues" (list . $pool) | fromYaml }}
{{- $hostPaths := include "nodeimage.hostPaths" $daemon | fromYaml }}
{{- $poolLabel := $pool | empty | ternary dict (dict "nodeimage.dev/node-pool" $pool.name) }}
{{- $_ := set $daemon "podLabels" (merge dict $poolLabel ($daemon.podLabels | default dict)) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nodeimage.metadata" (list . (list "nodeimage-daemon" $pool.name | compact | join "-") "daemon" $poolLabel) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "nodeimage.selector" (list . "daemon") | nindent 6 }}
      {{- with $poolLabel }}{{ toYaml . | nindent 6 }}{{ end }}
  updateStrategy:
    {{- if $daemon.unpin }}
    {{- /* Every node at once, so that neither OnDelete nor nodes that are down leave the others' pins in place. */}}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 100%}
    {{- else if eq (dig "updateStrategy" "type" "" $daemon) "OnDelete" }}
    type: OnDelete
    {{- else }}
    {{- toYaml $daemon.updateStrategy | nindent 4 }}
    {{- end }}
  template:
    metadata: {{- include "nodeimage.podMetadata" (list . "daemon" $daemon $ca.pem) | nindent 6 }}
    spec:
      serviceAccountName: nodeimage-daemon
      # The same routes, names and loopback mirrors as the runtime has, and no need for the CNI.
      hostNetwork: true
      dnsPolicy: Default
      {{- include "nodeimage.placement" (list . $daemon (include "nodeimage.startupTaint" .)) | nindent 6 }}
      affinity: {{- include "nodeimage.daemonAffinity" (list $daemon $earlier) | nindent 8 }}
      {{- if $daemon.unpin }}
      {{- include "nodeimage.unpin" (list . $daemon) | nindent 6 }}
      {{- else }}
      containers:
        - name: daemon
          args:
            - daemon
            - --backend={{ $daemon.backend }}
            - {{ print "--runtime-endpoint=" $daemon.runtimeEndpoint | quote }}
            - {{ print "--data-dir=" $daemon.dataDir | quote }}
            - --max-parallel-pulls={{ int $daemon.maxParallelPulls }}
            - --max-disk-percent={{ int $daemon.maxDiskPercent }}
            {{- with $daemon.makeRoom }}
            - --make-room={{ . }}
            {{- end }}
            - --metrics-address=[$(POD_IP)]:{{ int $daemon.metricsPort }}
            - --log-level={{ .Values.logLevel }}
            {{- if and (dig "peers" "enabled" false $daemon) (ne $daemon.backend "cri") }}
            - --peer-address=[$(POD_IP)]:{{ int $daemon.peers.port }}
            {{- end }}
            {{- with $daemon.containerdConfig }}
            - {{ print "--containerd-config=" . | quote }}
            {{- end }}
            {{- if $daemon.credentialProvider.config }}
            - {{ print "--image-credential-provider-config=" $daemon.credentialProvider.config | quote }}
            - {{ print "--image-credential-provider-bin-dir=" $daemon.credentialProvider.binDir | quote }}
            {{- end }}
            {{- if or $ca.pem $ca.configMap }}
            - --registry-ca=/etc/nodeimage/ca/{{ $ca.key }}
            {{- end }}
            {{- range $daemon.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            {{- with .Values.proxy }}
            {{- with .http }}
            - {name: HTTP_PROXY, value: {{ quote . }}}
            {{- end }}
            {{- with .https }}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            {{- end }}
            {{- with .noProxy }}
            - {name: NO_PROXY, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with $daemon.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "nodeimage.container" (list . $daemon $daemon.metricsPort) | nindent 10 }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            {{- with $daemon.seLinuxType }}
            # SELinux keeps ordinary containers from the runtime's socket.
            seLinuxOptions: {type: {{ quote . }}}
            {{- end }}
            capabilities:
              drop: [ALL]
              {{- if ne $daemon.backend "cri" }}
              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP, SYS_ADMIN]
              {{- end }}
          volumeMounts:
            {{- range $path, $mount := $hostPaths }}
            - name: host-{{ sha256sum $path | trunc 8 }}
              mountPath: {{ quote $path }}
              mountPropagation: {{ $daemon.mountPropagation }}
              {{- if $mount.readOnly }}
              readOnly: true
              {{- end }}
            {{- end }}
            {{- if or $ca.pem $ca.configMap }}
            - {name: extra-ca, mountPath: /etc/nodeimage/ca, readOnly: true}
            {{- end }}
      volumes:
        {{- range $path, $mount := $hostPaths }}
        - name: host-{{ sha256sum $path | trunc 8 }}
          hostPath: {path: {{ $mount.source | default $path | quote }}, type: {{ $mount.type | default "" | quote }}}
        {{- end }}
        {{- if or $ca.pem $ca.configMap }}
        - name: extra-ca
          configMap: {name: {{ $ca.configMap | default "nodeimage-extra-ca" | quote }}}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
