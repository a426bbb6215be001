{{- /* What the shared Deployment gains in this chart. */}}
{{- $edgevpn := .Values.edgevpn }}
args:
  {{- with $edgevpn.image }}
  - {{ printf "--service-image=%s" . | toJson }}
  {{- end }}
  - --service-image-pull-policy={{ $edgevpn.imagePullPolicy }}
  {{- with $edgevpn.logLevel }}
  - --service-log-level={{ . }}
  {{- end }}
  {{- if $edgevpn.privateDiscovery }}
  - --private-discovery
  {{- end }}
  {{- if eq (toString $edgevpn.observers) "false" }}
  - --no-observers
  {{- end }}
  {{- range $flag, $defaults := dict "pod-defaults" $edgevpn.podDefaults "vpn-pod-defaults" $edgevpn.vpnPodDefaults }}
  {{- if $defaults }}
  {{- /* The kubelet would expand $(NAME). */}}
  - {{ printf "--%s=%s" $flag (toJson $defaults) | replace "$" "$$" | toJson }}
  {{- end }}
  {{- end }}
{{- if .Values.webhook.enabled }}
  - --webhook-bind-address=:9443
  {{- if .Values.webhook.nethost }}
  - --sidecar-host-network
  {{- end }}
  {{- if .Values.webhook.certManager.enabled }}
  - --webhook-cert-path=/etc/webhook
volumeMounts:
  - {name: webhook-certificate, mountPath: /etc/webhook, readOnly: true}
volumes:
  - name: webhook-certificate
    secret:
      secretName: {{ include "operator.fullname" . }}-webhook
  {{- else }}
  - --webhook-configuration={{ include "webhook.configuration" . }}
  {{- end }}
ports:
  - {name: webhook, containerPort: 9443}
{{- end }}
