{{- /* The operator reads Secrets in its own namespace, and in these for the connections that name them. */}}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "list" "watch") }}
{{- $name := printf "%s-secrets" (include "operator.clusterName" .) }}
{{- range .Values.secretNamespaces | default list | uniq }}
{{- include "operator.grant" (dict "root" $ "name" $name "namespace" . "rules" (list $rule)) }}
{{- end }}
