{{- /*
RBAC can only let the controller patch all of a Node, and a label or a taint there decides which pods run on it.
The mark is cordonAnnotation in src. "sides" is the Node before and after the write.
*/ -}}
{{- $taint := include "nodeimage.startupTaint" . }}
{{- $mark := "nodeimage.dev/cordoned-by" }}
{{- if .Values.admissionPolicies.enabled }}
{{ include "nodeimage.policy" (list . "nodeimage-controller-nodes") }}
  {{- include "nodeimage.policyMatch" (list "" (list "nodes") (list "UPDATE")) | nindent 2 }}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodeimage-controller'
  variables:
    - name: sides
      expression: "[dyn(oldObject), dyn(object)]"
    - name: annotations
      expression: variables.sides.map(it, it.metadata.?annotations.orValue({}))
    - name: specs
      expression: variables.sides.map(it, it.?spec.orValue({}))
    - name: taints
      expression: variables.specs.map(it, it.?taints.orValue([]))
    - name: cordoned
      expression: variables.specs.map(it, it.?unschedulable.orValue(false))
    - name: marks
      expression: variables.annotations.map(it, it[?'{{ $mark }}'].orValue(''))
  validations:
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        variables.annotations.all(it, it.all(key,
        key == '{{ $mark }}' || variables.annotations[0][?key] == variables.annotations[1][?key])) &&
        variables.specs.all(it, it.all(key,
        key in ['taints', 'unschedulable'] || variables.specs[0][?key] == variables.specs[1][?key]))
      reason: Forbidden
      message: the controller may change only a Node's start-up taint and its own cordon
    - expression: >-
        variables.taints[1] == variables.taints[0] ||
        variables.taints[1] == variables.taints[0].filter(it, it.key != '{{ $taint }}')
      reason: Forbidden
      message: the controller may add no taint, and remove only {{ $taint }}
    # Nothing changes; or it cordons a schedulable node, with its mark; or it lifts a marked cordon, with the mark.
    - expression: >-
        variables.cordoned[0] == variables.cordoned[1] && variables.marks[0] == variables.marks[1] ||
        !variables.cordoned[0] && variables.cordoned[1] && variables.marks[1] != '' ||
        variables.marks[0] != '' && !variables.cordoned[1] && variables.marks[1] == ''
      reason: Forbidden
      message: the controller may set and lift only a cordon that carries {{ $mark }}
{{- end }}
