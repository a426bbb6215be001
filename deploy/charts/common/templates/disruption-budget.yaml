{{- if gt (int .Values.replicaCount) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "operator.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* A broken operator must not block a node's drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "operator.selectorLabels" . | nindent 6 }}
{{- end }}
