{{- $name := printf "%s-proxies" (include "operator.fullname" .) }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespace }}
    matchNames: [{{ quote . }}]
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels: {service: swift, component: swift-proxy}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $job := printf "job=\"%s/%s\"" .Release.Namespace $name }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    - name: swift-proxies
      rules:
        # 501 answers a call that Swift lacks, which some clients try before each upload.
        - alert: SwiftRequestsFailing
          expr: >-
            sum by (namespace) (rate(swift_proxy_requests_total{ {{- $job }}, code=~"5..", code!="501"}[10m]))
            > 0.05 * sum by (namespace) (rate(swift_proxy_requests_total{ {{- $job }}}[10m]))
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: Over 5% of the requests to the store in {{`{{ $labels.namespace }}`}} fail. Look at the Swift's status and the proxies' logs.
{{- end }}
