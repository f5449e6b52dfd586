{{- /* Refuses to leave out a feature that is in use. Only an install or an upgrade by Helm itself can see the cluster. */ -}}
{{- $off := (include "nodeimage.leftOut" . | fromYaml).features }}
{{- $users := dict "virtualNodes" list "upgrades" list "hub" list }}
{{- range $feature, $kind := dict "upgrades" "NodeUpgradeJob" "hub" "EdgeCluster" }}
{{- if and (has $feature $off) ($.Capabilities.APIVersions.Has (print "nodeimage.dev/v1alpha1/" $kind)) }}
{{- range (lookup "nodeimage.dev/v1alpha1" $kind "" "").items }}
{{- $_ := set $users $feature (append (get $users $feature) (printf "the %s %s" $kind .metadata.name)) }}
{{- end }}
{{- end }}
{{- end }}

{{- if has "virtualNodes" $off }}
{{- $nodes := ternary (list "remoteNode.enabled") list .Values.remoteNode.enabled }}
{{- /* The annotation is daemonRenewTimeAnnotation in src, and the label is set by "nodeimage host token". */}}
{{- range (lookup "coordination.k8s.io/v1" "Lease" "kube-node-lease" "").items }}
{{- if dig "annotations" "nodeimage.dev/renew-time" "" .metadata }}{{ $nodes = append $nodes (print "the node " .metadata.name) }}{{ end }}
{{- end }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "").items }}
{{- if dig "labels" "nodeimage.dev/joined-node" "" .metadata }}{{ $nodes = append $nodes (print "the ClusterRoleBinding " .metadata.name) }}{{ end }}
{{- end }}
{{- $_ := set $users "virtualNodes" $nodes }}
{{- end }}

{{- $problems := list }}
{{- range $feature, $names := $users }}
{{- with $names }}
{{- $more := gt (len .) 1 | ternary (printf " and %d more" (sub (len .) 1)) "" }}
{{- $problems = append $problems (printf "features.%s is in use by %s%s" $feature (first .) $more) }}
{{- end }}
{{- end }}
{{- with $problems }}{{ fail (print (join "; " .) ": keep a feature on, or first remove what uses it") }}{{ end }}
