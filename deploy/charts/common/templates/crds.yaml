{{- /* Helm never upgrades what is in a folder named crds, so the CRDs are templates. */}}
{{- if (.Values.crds).enabled }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "operator.labels" (list $ dict) | fromYaml) }}
{{- /* Deleting a CRD deletes its objects, and with them guests and data. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" (merge $keep ($crd.metadata.annotations | default dict)) }}
{{- /* A scope cannot change, and the Container CRD exists in both. */}}
{{- with lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $_ := set $crd.spec "scope" .spec.scope }}
{{- end }}
---
{{ toYaml $crd }}
{{- else }}
{{- fail (printf "crds.enabled: %s has no CRDs of its own; remove the value" .Chart.Name) }}
{{- end }}
{{- end }}
