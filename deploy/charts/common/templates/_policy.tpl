{{/* Not empty if the admission policies are on. They are on if the value is missing, as after --reuse-values. */}}
{{- define "operator.hasPolicies" -}}
{{- if dig "enabled" true (.Values.admissionPolicies | default dict) }}true{{ end -}}
{{- end }}

{{/* A policy and its binding. Takes `root`, a short `name`, and as `spec` the name of the template of its spec. */}}
{{- define "operator.policy" }}
{{- $root := .root }}
{{- if include "operator.hasPolicies" $root }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- /* Helm knows kinds only when it talks to a cluster, and every cluster has webhooks. */}}
{{- $served := $root.Capabilities.APIVersions }}
{{- if and ($served.Has (print $api "/ValidatingWebhookConfiguration")) (not ($served.Has (print $api "/ValidatingAdmissionPolicy"))) }}
{{- fail "this cluster has no ValidatingAdmissionPolicy v1, which came with Kubernetes 1.30. Upgrade it, or set admissionPolicies.enabled=false and let only administrators write this operator's kinds" }}
{{- end }}
{{- $name := printf "%s-%s" (include "operator.clusterName" $root) .name }}
{{- $metadata := dict "name" $name "labels" (include "operator.labels" (list $root dict) | fromYaml) }}
{{- $spec := include .spec $root | fromYaml }}
{{- with $spec.Error }}{{ fail (printf "the policy %s: %s" $name .) }}{{ end }}
---
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
{{- with .forEach }}{{ $_ := set $spec "paramKind" . }}{{ end }}
spec: {{- set $spec "failurePolicy" ($spec.failurePolicy | default "Fail") | toYaml | nindent 2 }}
---
apiVersion: {{ $api }}
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- if .forEach }}
  {{- /* `forEach` is a kind. The policy is checked with each such object of the request's namespace as `params`. */}}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  {{- end }}
  {{- with $root.Values.watchNamespace }}
  {{- /* A selector of namespaces never exempts a cluster-scoped object. */}}
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote . }}
  {{- end }}
{{- end }}
{{ end }}
