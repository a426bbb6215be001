{{- /* Binds rules to the ServiceAccount, in one namespace or, without one, in the whole cluster. */}}
{{- define "operator.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $labels := include "operator.labels" (list .root dict) | fromYaml }}
{{- $metadata := dict "name" .name "labels" $labels }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "operator.fullname" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- $name := include "operator.fullname" . }}
{{- $needs := include "operator.permissions" . | fromYaml }}
{{- with $needs.Error }}{{ fail (printf "permissions.yaml: %s" .) }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "operator.metadata" (list . dict) | nindent 2 }}

{{- $everywhere := $needs.cluster | default list }}
{{- if .Values.watchNamespace }}
{{- include "operator.grant" (dict "root" . "name" $name "namespace" .Values.watchNamespace "rules" $needs.namespaced) }}
{{- else }}
{{- $everywhere = concat $everywhere $needs.namespaced ($needs.clusterWide | default list) }}
{{- end }}
{{- with $everywhere }}
{{- include "operator.grant" (dict "root" $ "name" $name "rules" .) }}
{{- end }}

{{- /* The deletion of a CRD must not be taken for that of its objects, which would destroy guests and data. */}}
{{- $crds := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "verbs" (list "get") }}
{{- include "operator.grant" (dict "root" . "name" (printf "%s-crds" (include "operator.clusterName" .)) "rules" (list $crds)) }}

{{- with $needs.home }}
{{- include "operator.grant" (dict "root" $ "name" (printf "%s-home" $name) "namespace" $.Release.Namespace "rules" .) }}
{{- end }}

{{- /* RBAC cannot limit a create to one name. */}}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $create := merge (dict "verbs" (list "create")) $leases }}
{{- $hold := merge (dict "verbs" (list "get" "update") "resourceNames" (list $needs.lease)) $leases }}
{{- include "operator.grant" (dict "root" . "name" (printf "%s-lease" $name) "namespace" .Release.Namespace "rules" (list $create $hold)) }}
