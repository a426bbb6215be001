{{- /*
A field is judged only when a request gives it a new value that is not its default. So objects that exist can still be
edited, and the operator's own writes to their finalizers pass.
*/}}

{{- /* Takes a `path` below spec and its `default` in CEL, and gives the CEL that says whether the request sets it. */}}
{{- define "swift.sets" -}}
{{- $value := printf "%s.orValue(%s)" (.path | replace "." ".?") .default -}}
(variables.spec.?{{ $value }} != {{ .default }} && variables.spec.?{{ $value }} != variables.old.?{{ $value }})
{{- end }}

{{- /* Takes a `prefix`, `fields` with their defaults, the variable that must hold and the `right` that it stands for. */}}
{{- define "swift.needs" }}
{{- range $field, $default := .fields }}
{{- $path := print $.prefix $field }}
- expression: {{ printf "!%s || variables.%s" (include "swift.sets" (dict "path" $path "default" $default)) $.variable | quote }}
  message: spec.{{ $path }} needs the right to {{ $.right }} in this namespace; leave it as it was, or ask for that right
  reason: Forbidden
{{- end }}
{{- end }}

{{- /* Fields that decide what runs beside the store's Secrets, where it runs, or whom it believes. */}}
{{- define "swift.shapesPods" }}
{{- include "swift.needs" (merge (dict "variable" "mayRunPods" "right" "create Deployments") .) }}
{{- end }}

{{- define "swift.shapesServices" }}
{{- include "swift.needs" (merge (dict "variable" "mayMakeServices" "right" "create Services") .) }}
{{- end }}

{{- /* Takes a `prefix`, and `fields` that name a Secret with their defaults. */}}
{{- define "swift.namesSecrets" }}
{{- range $field, $default := .fields }}
{{- $path := print $.prefix $field }}
- expression: >-
    !{{ include "swift.sets" (dict "path" $path "default" $default) }}
    || variables.secrets.name(variables.spec.{{ $path }}).check('get').allowed()
  message: spec.{{ $path }} names a Secret that you may not read; name another, or ask for the right to get it
  reason: Forbidden
{{- end }}
{{- end }}

{{- define "swift.placement" }}
{{- $fields := dict "nodeSelector" "{}" "tolerations" "[]" "affinity" "{}" "priorityClassName" "''" "imagePullSecrets" "[]" }}
{{- $fields = merge $fields (dict "topologyRef" "{}" "networkAttachments" "[]") }}
{{- include "swift.shapesPods" (dict "prefix" . "fields" $fields) }}
{{- end }}

{{- /* The ConfigMaps are mounted, and the first is written. */}}
{{- define "swift.ringMaps" }}
{{- $fields := dict "ringConfigMaps" "['swift-ring-files']" }}
{{- include "swift.needs" (dict "prefix" "" "fields" $fields "variable" "mayWriteConfigMaps" "right" "patch ConfigMaps") }}
{{- end }}

{{- /* What a Swift has itself, and passes to its storage and its proxies in place of their own. */}}
{{- define "swift.shared" }}
{{- include "swift.ringMaps" "" }}
{{- include "swift.shapesServices" (dict "prefix" "" "fields" (dict "memcachedInstance" "'memcached'")) }}
{{- end }}

{{- define "swift.storageFields" }}
{{- include "swift.placement" . }}
{{- $fields := dict "defaultConfigOverwrite" "{}" "storageClass" "''" }}
{{- range list "Account" "Container" "Object" "Proxy" "Memcached" }}{{ $_ := set $fields (print "containerImage" .) "''" }}{{ end }}
{{- include "swift.shapesPods" (dict "prefix" . "fields" $fields) }}
{{- include "swift.namesSecrets" (dict "prefix" . "fields" (dict "swiftConfSecret" "''" "tls.caBundleSecretName" "''")) }}
{{- end }}

{{- define "swift.proxyFields" }}
{{- include "swift.placement" . }}
{{- /* The proxies send a password to that Keystone, and let it name the owner of any account. */}}
{{- $fields := dict "containerImageProxy" "''" "defaultConfigOverwrite" "{}" "auth.keystoneURL" "''" "passwordSelectors.service" "'SwiftPassword'" }}
{{- include "swift.shapesPods" (dict "prefix" . "fields" $fields) }}
{{- include "swift.shapesServices" (dict "prefix" . "fields" (dict "override" "{}")) }}
{{- $secrets := dict "secret" "'osp-secret'" }}
{{- range list "swiftConfSecret" "encryptionSecret" "auth.usersSecret" "auth.applicationCredentialSecret" }}{{ $_ := set $secrets . "''" }}{{ end }}
{{- range list "caBundleSecretName" "api.public.secretName" "api.internal.secretName" }}{{ $_ := set $secrets (print "tls." .) "''" }}{{ end }}
{{- include "swift.namesSecrets" (dict "prefix" . "fields" $secrets) }}
{{- /* An expression can afford two questions to the authorizer, which is too few for a list. */}}
{{- $list := dict "encryptionRotationSecrets" "[]" }}
{{- include "swift.needs" (dict "prefix" . "fields" $list "variable" "mayReadSecrets" "right" "get Secrets") }}
{{- end }}

{{- /* A part's name alone chooses the Secrets, claims and Services that it takes for its own. */}}
{{- define "swift.part" }}
- expression: request.operation != 'CREATE' || (variables.mayRunPods && variables.mayMakeServices)
  message: creating this kind needs the rights to create Deployments and Services in this namespace; create a Swift instead
  reason: Forbidden
{{- include "swift.shared" "" }}
{{- end }}

{{- /* Takes a resource, and gives what every policy begins with. */}}
{{- define "swift.header" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [swift.openstack.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ . }}]}
variables:
  - {name: spec, expression: "has(object.spec) ? dyn(object.spec) : dyn({})"}
  - {name: old, expression: "oldObject != null && has(oldObject.spec) ? dyn(oldObject.spec) : dyn({})"}
  - {name: secrets, expression: "authorizer.group('').resource('secrets').namespace(request.namespace)"}
  - {name: mayReadSecrets, expression: "variables.secrets.check('get').allowed()"}
  - name: mayRunPods
    expression: authorizer.group('apps').resource('deployments').namespace(request.namespace).check('create').allowed()
  - name: mayMakeServices
    expression: authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
  - name: mayWriteConfigMaps
    expression: authorizer.group('').resource('configmaps').namespace(request.namespace).check('patch').allowed()
validations:
{{- end }}

{{- define "swift.swifts" }}
{{- include "swift.header" "swifts" }}
{{- include "swift.shared" "" }}
{{- include "swift.placement" "" }}
{{- include "swift.shapesPods" (dict "prefix" "" "fields" (dict "storageClass" "''")) }}
{{- include "swift.namesSecrets" (dict "prefix" "" "fields" (dict "swiftConfSecret" "''")) }}
{{- include "swift.storageFields" "swiftStorage." }}
{{- include "swift.proxyFields" "swiftProxy." }}
{{- end }}

{{- define "swift.swiftstorages" }}
{{- include "swift.header" "swiftstorages" }}
{{- include "swift.part" "" }}
{{- include "swift.storageFields" "" }}
{{- end }}

{{- define "swift.swiftproxies" }}
{{- include "swift.header" "swiftproxies" }}
{{- include "swift.part" "" }}
{{- include "swift.proxyFields" "" }}
{{- end }}

{{- define "swift.swiftrings" }}
{{- include "swift.header" "swiftrings" }}
- expression: request.operation != 'CREATE' || variables.mayWriteConfigMaps
  message: creating this kind needs the right to patch ConfigMaps in this namespace; create a Swift instead
  reason: Forbidden
{{- include "swift.ringMaps" "" }}
{{- end }}

{{- /* An Owner can do anything to a bucket that was made by hand. */}}
{{- define "swift.swiftbuckets" }}
{{- include "swift.header" "swiftbuckets" }}
{{- $adopt := "metadata.?annotations[?'swift.openstack.org/adopt'].orValue('')" }}
- expression: >-
    object.{{ $adopt }} == '' || (oldObject != null && oldObject.{{ $adopt }} == object.{{ $adopt }})
    || authorizer.group('swift.openstack.org').resource('swiftusers').namespace(request.namespace).check('create').allowed()
  message: adopting a bucket needs the right to create SwiftUsers in this namespace
  reason: Forbidden
{{- end }}

{{- range list "swifts" "swiftstorages" "swiftproxies" "swiftrings" "swiftbuckets" }}
{{- include "operator.policy" (dict "root" $ "name" . "spec" (print "swift." .)) }}
{{- end }}
