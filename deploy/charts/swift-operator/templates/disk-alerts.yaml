{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace (printf "%s-metrics" (include "operator.fullname" .)) }}
{{- $disk := "{{ $labels.store_namespace }}/{{ $labels.disk }}" }}
{{- /* Each rule drops the operator pod's labels, so that a change of leader does not start its wait again. */}}
{{- $each := "max by (store_namespace, disk)" }}
{{- $metadata := include "operator.metadata" (list . .Values.prometheusRule.labels) | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- set $metadata "name" (printf "%s-disks" $metadata.name) | toYaml | nindent 2 }}
spec:
  groups:
    - name: swift-disks
      rules:
        - alert: SwiftDiskDown
          expr: {{ $each }} (swift_disk_reporting{ {{- $ours }}}) == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Pod {{ $disk }} is not ready or does not report. The status of its SwiftStorage gives the cause.
        - alert: SwiftDiskUnwritable
          expr: {{ $each }} (swift_disk_writable{ {{- $ours }}}) == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: Swift cannot write to the disk of pod {{ $disk }}. Enlarge, repair or replace it.
        - alert: SwiftDiskFilling
          expr: {{ $each }} (swift_disk_used_bytes{ {{- $ours }}} / swift_disk_size_bytes{ {{- $ours }}}) > 0.85
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The disk of pod {{ $disk }} is over 85% full. Raise storageRequest or replicas.
        - alert: SwiftReplicationStalled
          expr: {{ $each }} (swift_disk_replication_lag_seconds{ {{- $ours }}}) > 6 * 3600
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: For six hours, pod {{ $disk }} has not replicated without a failure. Its log has the errors.
        - alert: SwiftDataQuarantined
          expr: {{ $each }} (delta(swift_disk_quarantined{ {{- $ours }}}[1h])) > 0
          labels:
            severity: warning
          annotations:
            summary: Swift has set damaged data aside on the disk of pod {{ $disk }}, which may be failing.
{{- end }}
