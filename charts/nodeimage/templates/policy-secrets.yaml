{{- /*
An author may name only Secrets that they can read. For each kind, "added" gives the references that a write adds, as
a list of lists of {namespace, name}, from variables.spec and variables.old. To cover another kind, add a line.
An empty name stands for every Secret of the namespace: a workload may come to name any, so each change of a cache's
spec is checked for all its workloads. The controller relies on that: see authorWasChecked in src.

An access check takes a third of what one expression may cost, so each has an expression of its own. CEL has no
"distinct" before Kubernetes 1.35: rest0 has each as namespace/name, rest1 is rest0 without any copy of its first
item, and so on.
*/ -}}
{{- $most := 16 }}
{{- $cache := `
    [dyn(variables.spec.?pullSecrets.orValue([]).filter(s, !(s in variables.old.?pullSecrets.orValue([])))),
    dyn(variables.spec.?workloads.orValue([]).filter(w, w.?usePullSecrets.orValue(true) && variables.spec != variables.old)
      .map(w, {'namespace': string(w.?namespace.orValue('')), 'name': ''}))]`
}}
{{- $kinds := dict
  "nodeimages" `
    variables.spec.?images.orValue({}).map(name, variables.spec.images[name].?pullSecrets.orValue([])
      .filter(s, !(s in variables.old.?images[?name].?pullSecrets.orValue([])))) +
    variables.spec.?requests.orValue([]).map(r, r.?pullSecrets.orValue([])
      .filter(s, !variables.old.?requests.orValue([]).exists(o, o.owner == r.owner && s in o.?pullSecrets.orValue([]))))`
  "imagecaches" $cache
  "namespacedimagecaches" $cache
  "imageprepulljobs" `
    [[variables.spec.?imagePrePullTemplate.?imageSecrets.orValue('')]
      .filter(s, s != '' && s != variables.old.?imagePrePullTemplate.?imageSecrets.orValue(''))
      .map(s, {'namespace': s.split('/')[0], 'name': s.split('/')[1]})]`
}}
{{- if .Values.admissionPolicies.enabled }}
{{- range $plural, $added := $kinds }}
{{- $isTeams := eq $plural "namespacedimagecaches" }}
{{ include "nodeimage.policy" (list $ (print "nodeimage-secrets-" $plural)) }}
  {{- include "nodeimage.policyMatch" (list "nodeimage.dev" (list $plural) (list "CREATE" "UPDATE")) | nindent 2 }}
  matchConditions:
    # It copies references that were checked when their author wrote them.
    - name: is-not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:nodeimage-controller'
    - name: cannot-read-every-secret
      expression: "!authorizer.group('').resource('secrets').check('get').allowed()"
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: lists
      expression: {{ regexReplaceAll "\\s+" (trim $added) " " | quote }}
    - name: rest0
      expression: >-
        variables.lists.map(each, each.map(s,
        (dyn(s)[?'namespace'].orValue('') == '' ? {{ ternary "request.namespace" (squote $.Release.Namespace) $isTeams }} : string(dyn(s)['namespace'])) + '/' +
        string(dyn(s)['name'])).join(' ')).join(' ').split(' ').filter(s, s != '')
    {{- range until $most }}
    - name: rest{{ add1 . }}
      expression: variables.rest{{ . }}.filter(s, s != variables.rest{{ . }}[0])
    {{- end }}
  validations:
    - expression: size(variables.rest{{ $most }}) == 0
      reason: Forbidden
      message: one write may add at most {{ $most }} different Secrets; add the others in a second one
    {{- range until $most }}
    {{- $rest := printf "variables.rest%d" . }}
    - expression: size({{ $rest }}) == 0 || authorizer.group('').resource('secrets').namespace({{ $rest }}[0].split('/')[0]).name({{ $rest }}[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: >-
        {{ $rest }}[0].endsWith('/')
        ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + {{ $rest }}[0].split('/')[0] + '; set usePullSecrets: false on it'
        : 'you may name only Secrets that you can read, and you cannot get ' + {{ $rest }}[0]
    {{- end }}
{{- end }}
{{- /* A CRD's own rules cannot see the namespace. The controller leaves such references out in any case. */}}
{{ include "nodeimage.policy" (list . "nodeimage-own-namespace") }}
  {{- include "nodeimage.policyMatch" (list "nodeimage.dev" (list "namespacedimagecaches") (list "CREATE" "UPDATE")) | nindent 2 }}
  validations:
    - expression: >-
        oldObject != null && object.spec == oldObject.spec ||
        object.spec.?pullSecrets.orValue([]).all(it, it.?namespace.orValue(request.namespace) == request.namespace) &&
        object.spec.?workloads.orValue([]).all(it, it.?namespace.orValue(request.namespace) == request.namespace) &&
        object.spec.?podSelector.?namespace.orValue(request.namespace) == request.namespace
      reason: Forbidden
      message: a NamespacedImageCache may name only the Secrets, workloads and pods of its own namespace
{{- end }}
