{{- /* What the shared Deployment gains in this chart. Swift's image is published beside the operator's. */}}
{{- $beside := regexReplaceAll "[^/]*$" .Values.image.repository "" }}
{{- $default := printf "%sopenstack-swift:%s" $beside .Chart.AppVersion }}
args:
  - {{ printf "--swift-image=%s" (.Values.swiftImage | default $default) | toJson }}
