{{- /* Helm never upgrades what is in a folder named crds, so the CRDs are templates. */}}
{{- $enabled := (.Values.crds).enabled }}
{{- if include "operator.isProvider" . }}
{{- $enabled = dig "enabled" true (.Values.crds | default dict) }}
{{- else if and $enabled (eq .Chart.Name "cloudstack-operator") }}
{{- fail "crds.enabled: beside CAPC, cloudstack-operator has no CRDs of its own; remove the value, or set provider.enabled" }}
{{- end }}
{{- if $enabled }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "operator.labels" (list $ $crd.metadata.labels) | fromYaml) }}
{{- /* Deleting a CRD deletes its objects, and with them guests and data. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" (merge $keep ($crd.metadata.annotations | default dict)) }}
{{- /* A scope cannot change, and the Container CRD exists in both. */}}
{{- with lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $_ := set $crd.spec "scope" .spec.scope }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
