{{- /*
A daemon, or a host that signs in as system:node:NAME, writes only its own node's objects. Each "own" says whether
the object "it" belongs to variables.node, and must hold both before and after the write.
A Lease's name is cut short for the longest node names: see daemonLeaseName in src/api.
*/ -}}
{{- $kinds := list
  (dict "group" "nodeimage.dev" "plural" "nodeimages" "kind" "NodeImage" "own" "it.metadata.name == variables.node")
  (dict "group" "nodeimage.dev" "plural" "nodetasks" "kind" "NodeTask" "own" "it.spec.nodeName == variables.node")
  (dict "group" "nodeimage.dev" "plural" "nodeinventories" "kind" "NodeInventory" "own" "it.metadata.name == variables.node")
  (dict "group" "nodeimage.dev" "plural" "imageevictions" "kind" "ImageEviction" "own" "it.spec.nodeName == variables.node")
  (dict "group" "coordination.k8s.io" "plural" "leases" "kind" "Lease" "namespace" .Release.Namespace "own" `
    it.?spec.?holderIdentity.orValue('') == variables.node && (size(variables.node) <= 236
      ? it.metadata.name == 'nodeimage-daemon-' + variables.node
      : it.metadata.name.startsWith('nodeimage-daemon-' + variables.node.substring(0, 200)))`)
}}
{{- if .Values.admissionPolicies.enabled }}
{{- range $kinds }}
{{- $match := list .group (list .plural (print .plural "/status")) (list "CREATE" "UPDATE" "DELETE") .namespace | compact }}
{{ include "nodeimage.policy" (list $ (print "nodeimage-own-" .plural)) }}
  {{- include "nodeimage.policyMatch" $match | nindent 2 }}
  matchConditions:
    - name: is-a-node
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:nodeimage-daemon' ||
        request.userInfo.username.startsWith('system:node:') ||
        'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: >-
        request.userInfo.username.startsWith('system:node:')
        ? request.userInfo.username.substring(size('system:node:'))
        : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: {{ printf "[object, oldObject].all(it, it == null || (%s))" (regexReplaceAll "\\s+" (trim .own) " ") | quote }}
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own {{ .kind }}'"
{{- end }}
{{- end }}
