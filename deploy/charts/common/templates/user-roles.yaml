{{- $needs := include "operator.permissions" . | fromYaml }}
{{- /* Writing is safe only where the policies judge it. In a namespace that is not watched, another operator may act. */}}
{{- $guarded := and (include "operator.hasPolicies" .) (not .Values.watchNamespace) }}
{{- range $role, $aggregates := dict "view" (list "view") "edit" (ternary (list "edit" "admin") list (not (empty $guarded))) }}
{{- with get $needs $role }}
{{- $labels := dict }}
{{- range $aggregates }}{{ $_ := set $labels (print "rbac.authorization.k8s.io/aggregate-to-" .) "true" }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "operator.clusterName" $ }}-{{ $role }}
  labels: {{- include "operator.labels" (list $ $labels) | nindent 4 }}
rules: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
