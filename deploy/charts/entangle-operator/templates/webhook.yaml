{{- /* It is cluster-scoped, and releases in different namespaces may have the same name. */}}
{{- define "webhook.configuration" -}}
{{ include "operator.fullname" . }}.{{ .Release.Namespace }}
{{- end }}

{{- /* CEL for "the pod names a Secret". A selector would miss annotations. */}}
{{- define "webhook.namesSecret" -}}
(has(object.metadata.labels) && 'entanglement.kairos.io/name' in object.metadata.labels ||
has(object.metadata.annotations) && 'entanglement.kairos.io/name' in object.metadata.annotations)
{{- end }}

{{- /* CEL for "the pod or the template at this path has any of our keys". */}}
{{- define "webhook.hasKey" -}}
(has({{ . }}.metadata) &&
(has({{ . }}.metadata.labels) && {{ . }}.metadata.labels.exists(key, key.startsWith('entanglement.kairos.io/')) ||
has({{ . }}.metadata.annotations) && {{ . }}.metadata.annotations.exists(key, key.startsWith('entanglement.kairos.io/'))))
{{- end }}

{{- define "webhook.shared" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
clientConfig:
  service:
    name: {{ include "operator.fullname" . }}-webhook
    namespace: {{ .Release.Namespace | quote }}
    path: /mutate-entangle-kairos-x-io-v1alpha1-entanglement
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: {{ ternary "NotIn" "In" (empty .Values.watchNamespace) }}
      values: [{{ .Values.watchNamespace | default .Release.Namespace | quote }}]
{{- end }}

{{- if .Values.webhook.enabled }}
{{- /* An older server drops matchConditions, and would then need the operator for every pod. */}}
{{- if semverCompare "<1.28.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "webhook.enabled: the webhook needs Kubernetes 1.28; set it to false" }}
{{- end }}
{{- $service := printf "%s-webhook" (include "operator.fullname" .) }}
{{- $name := include "webhook.configuration" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
spec:
  selector: {{- include "operator.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "operator.labels" (list . dict) | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $service }}
  {{- end }}
webhooks:
  - name: sidecar.entangle.kairos.io
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: asks-for-a-tunnel
        expression: {{ include "webhook.namesSecret" . | replace "\n" " " | quote }}
    {{- include "webhook.shared" . | nindent 4 }}
  {{- /* These pods only get a warning, which is not worth blocking them for. */}}
  - name: incomplete.entangle.kairos.io
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: names-no-secret
        expression: {{ printf "!%s" (include "webhook.namesSecret" .) | replace "\n" " " | quote }}
      - name: has-another-key
        expression: {{ include "webhook.hasKey" "object" | replace "\n" " " | quote }}
    {{- include "webhook.shared" . | nindent 4 }}
  {{- /* A warning about a pod reaches only its controller, so whoever writes the workload gets it too. */}}
  - name: templates.entangle.kairos.io
    failurePolicy: Ignore
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    matchConditions:
      - name: has-a-key
        expression: {{ printf "request.kind.kind == 'CronJob' ? %s : %s" (include "webhook.hasKey" "object.spec.jobTemplate.spec.template") (include "webhook.hasKey" "object.spec.template") | replace "\n" " " | quote }}
    {{- include "webhook.shared" . | nindent 4 }}

{{- if not .Values.webhook.certManager.enabled }}
{{- $own := dict "resourceNames" (list $name) }}
{{- $trust := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "verbs" (list "get" "patch") }}
{{- include "operator.grant" (dict "root" . "name" $name "rules" (list (merge $trust $own))) }}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") }}
{{- $create := merge (dict "verbs" (list "create")) $secrets }}
{{- $renew := merge (dict "verbs" (list "get" "update")) $secrets $own }}
{{- include "operator.grant" (dict "root" . "name" $service "namespace" .Release.Namespace "rules" (list $create $renew)) }}
{{- end }}
{{- end }}
