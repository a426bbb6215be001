{{- /* What the shared Deployment gains in this chart. */}}
{{- $edgevpn := .Values.edgevpn }}
args:
  - {{ printf "--service-image=%s" $edgevpn.image | toJson }}
  - --service-image-pull-policy={{ $edgevpn.imagePullPolicy }}
  - --service-log-level={{ $edgevpn.logLevel }}
  {{- range $flag, $defaults := dict "pod-defaults" $edgevpn.podDefaults "vpn-pod-defaults" $edgevpn.vpnPodDefaults }}
  {{- if $defaults }}
  {{- /* The kubelet would expand $(NAME). */}}
  - {{ printf "--%s=%s" $flag (toJson $defaults) | replace "$" "$$" | toJson }}
  {{- end }}
  {{- end }}
{{- if .Values.webhook.enabled }}
  - --webhook-bind-address=:9443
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
