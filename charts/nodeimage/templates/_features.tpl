{{/* The lists of files/features.yaml, joined over the features that are off, as YAML. "features" has their names. */}}
{{- define "nodeimage.leftOut" -}}
{{- $all := dict "features" list "resources" list "resourceNames" list "roles" list "groups" list -}}
{{- range $name, $lists := .Files.Get "files/features.yaml" | fromYaml -}}
{{- if eq (get ($.Values.features | default dict) $name | toString) "false" -}}
{{- range $key, $items := set $lists "features" (list $name) }}{{ $_ := set $all $key (concat (get $all $key) $items) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- toYaml $all -}}
{{- end }}

{{/* A role or a binding as a YAML document, less what is left out. Nothing, if that is all of it: (list LEFT_OUT OBJECT). */}}
{{- define "nodeimage.lessLeftOut" -}}
{{- $out := first . -}}
{{- $object := last . -}}
{{- $rules := list -}}
{{- range $rule := $object.rules -}}
{{- range $out.resources }}{{ $_ := set $rule "resources" (without $rule.resources .) }}{{ end -}}
{{- $name := $rule.resourceNames | default list | join "," -}}
{{- if and $rule.resources (not (has $name $out.resourceNames)) }}{{ $rules = append $rules $rule }}{{ end -}}
{{- end -}}
{{- if $object.rules }}{{ $_ := set $object "rules" $rules }}{{ end -}}
{{- $bound := not $object.subjects -}}
{{- range $object.subjects }}{{ if not (has .name $out.groups) }}{{ $bound = true }}{{ end }}{{ end -}}
{{- if and $bound (not (has $object.metadata.name $out.roles)) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
