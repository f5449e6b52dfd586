{{- /* To add a rule, edit config/rbac and run "make generate". */ -}}
{{- range list "controller" "daemon" "users" }}
{{- include "nodeimage.rbac" (list $ .) }}
{{- end }}
