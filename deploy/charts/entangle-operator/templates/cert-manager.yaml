{{- define "webhook.certManagerObject" }}
---
apiVersion: cert-manager.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "operator.labels" (list .root dict) | nindent 4 }}
{{- end }}

{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}
{{- $name := printf "%s-webhook" (include "operator.fullname" .) }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- /* With an authority that outlasts it, a certificate stays trusted until its successor has reached the pods. */}}
{{- $issuer = dict "name" (printf "%s-ca" $name) }}
{{- include "webhook.certManagerObject" (dict "root" . "kind" "Issuer" "name" (printf "%s-root" $name)) }}
spec:
  selfSigned: {}
{{- include "webhook.certManagerObject" (dict "root" . "kind" "Certificate" "name" $issuer.name) }}
spec:
  isCA: true
  commonName: entangle-operator webhook
  duration: 87600h
  secretName: {{ $issuer.name }}
  issuerRef:
    name: {{ $name }}-root
{{- include "webhook.certManagerObject" (dict "root" . "kind" "Issuer" "name" $issuer.name) }}
spec:
  ca:
    secretName: {{ $issuer.name }}
{{- end }}
{{- include "webhook.certManagerObject" (dict "root" . "kind" "Certificate" "name" $name) }}
spec:
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  secretName: {{ $name }}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
