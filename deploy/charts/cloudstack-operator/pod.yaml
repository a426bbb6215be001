{{- /* What the shared Deployment gains in this chart. */}}
args: {{ if include "operator.isProvider" . }}[--provider]{{ else }}[]{{ end }}
