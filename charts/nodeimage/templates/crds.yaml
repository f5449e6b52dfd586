{{- /* These are templates, since Helm never upgrades what is in a chart's crds folder. */ -}}
{{- if .Values.crds.install }}
{{- $leftOut := include "nodeimage.leftOut" . | fromYaml }}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- if not (has (base $path | trimSuffix ".yaml") $leftOut.resources) }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
{{- end }}
