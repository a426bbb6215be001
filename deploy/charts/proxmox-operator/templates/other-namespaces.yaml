{{- /* What the operator may do in its own namespace, for connections and namespaced objects elsewhere. */}}
{{- $name := include "operator.clusterName" . }}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "list" "watch") }}
{{- $verbs := list "get" "list" "watch" "create" "patch" "delete" }}
{{- $certificates := dict "apiGroups" (list "cert-manager.io") "resources" (list "certificates") "verbs" $verbs }}
{{- range .Values.secretNamespaces | default list | uniq }}
{{- include "operator.grant" (dict "root" $ "name" (print $name "-secrets") "namespace" . "rules" (list $secrets)) }}
{{- end }}
{{- range .Values.certificateNamespaces | default list | uniq }}
{{- include "operator.grant" (dict "root" $ "name" (print $name "-certificates") "namespace" . "rules" (list $secrets $certificates)) }}
{{- end }}
