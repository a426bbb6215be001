{{- if .Values.prometheusRule.enabled }}
{{- /* The Prometheus Operator names a job after its Service. */}}
{{- $job := printf "%s-metrics" (include "operator.fullname" .) }}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace $job }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "operator.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ .Chart.Name }}
      rules:
        - alert: OperatorHasNoLeader
          expr: absent(leader_election_master_status{ {{- $ours }}} == 1)
          for: 5m
          labels:
            severity: critical
            namespace: {{ .Release.Namespace | quote }}
            job: {{ $job }}
          annotations:
            summary: No replica of {{ .Chart.Name }} is working. Look at its pods and their logs.
        - alert: OperatorPassesFailing
          expr: sum by (namespace, job, controller) (rate(controller_runtime_reconcile_errors_total{ {{- $ours }}}[15m])) > 0
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: A {{`{{ $labels.controller }}`}} keeps failing or is stalled. Its events give the cause.
        - alert: OperatorObjectsNotReady
          expr: sum by (namespace, job, kind) (reconcile_core_objects{ {{- $ours }}, ready="false"}) > 0
          for: 2h
          labels:
            severity: warning
          annotations:
            summary: For two hours, some {{`{{ $labels.kind }}`}} has not been ready. Its events give the cause.
        - alert: OperatorBackendUnreachable
          expr: sum by (namespace, job, backend) (rate(reconcile_core_backend_requests_total{ {{- $ours }}, result="no_reply"}[10m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Calls to {{`{{ $labels.backend }}`}} get no reply. Check its address, its certificate and the network.
        - alert: OperatorForbidden
          expr: sum by (namespace, job) (rate(rest_client_requests_total{ {{- $ours }}, code=~"401|403"}[10m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: The API server refuses requests of {{ .Chart.Name }}. Its log names them.
        - alert: OperatorPanicked
          expr: sum by (namespace, job, controller) (increase(controller_runtime_reconcile_panics_total{ {{- $ours }}}[15m])) > 0
          labels:
            severity: warning
          annotations:
            summary: A {{`{{ $labels.controller }}`}} has met a bug in {{ .Chart.Name }}. Its log has the details.
{{- end }}
