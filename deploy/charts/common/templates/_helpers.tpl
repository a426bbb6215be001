{{/* The name of the release's objects. It leaves room for a suffix within a Service's 63 characters. */}}
{{- define "operator.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 55 | trimAll "-" -}}
{{- end }}

{{/* What the names of cluster-scoped objects start with. Releases that each watch one namespace may share a name. */}}
{{- define "operator.clusterName" -}}
{{ include "operator.fullname" . }}{{ if .Values.watchNamespace }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "operator.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and an object's further labels. The chart's own win, so that no value can break a selector. */}}
{{- define "operator.labels" -}}
{{- $root := first . -}}
{{- $own := include "operator.selectorLabels" $root | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- mergeOverwrite dict ($root.Values.commonLabels | default dict) (last . | default dict) $own | toYaml -}}
{{- end }}

{{/* Takes the same, for an object in the release's namespace that has the release's name. */}}
{{- define "operator.metadata" -}}
name: {{ include "operator.fullname" (first .) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "operator.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if cloudstack-operator is to be the Cluster API provider. */}}
{{- define "operator.isProvider" -}}
{{- if (.Values.provider).enabled }}true{{ end -}}
{{- end }}

{{/* The chart's permissions.yaml, with the lists of provider-permissions.yaml added for the provider. */}}
{{- define "operator.permissions" -}}
{{- $needs := .Files.Get "permissions.yaml" | fromYaml -}}
{{- if include "operator.isProvider" . -}}
{{- range $list, $rules := .Files.Get "provider-permissions.yaml" | fromYaml -}}
{{- $_ := set $needs $list (concat (get $needs $list | default list) $rules) -}}
{{- end -}}
{{- end -}}
{{- toYaml $needs -}}
{{- end }}
