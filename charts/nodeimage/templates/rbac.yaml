{{- /* To add a rule, edit config/rbac and run "make generate". */ -}}
{{- range list "controller" "daemon" "virtual-node" "users" }}
{{- include "nodeimage.rbac" (list $ .) }}
{{- end }}
