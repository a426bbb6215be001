{{- define "cloudstack.match" }}
matchConstraints:
  resourceRules:
    - apiGroups: [infrastructure.cluster.x-k8s.io]
      apiVersions: [v1beta3]
      operations: [CREATE, UPDATE]
      resources: {{ toJson . }}
{{- end }}

{{- /* Only what a write adds or changes is judged, so that an object from CAPC's time can still be deleted. */}}
{{- define "cloudstack.clusters" }}
{{- include "cloudstack.match" (list "cloudstackclusters" "cloudstackclustertemplates") }}
variables:
  - name: domains
    expression: >-
      (object.kind == 'CloudStackCluster' ? object.?spec.?failureDomains : object.?spec.?template.?spec.?failureDomains).orValue([])
  - name: oldDomains
    expression: >-
      oldObject == null ? [] :
      (object.kind == 'CloudStackCluster' ? oldObject.?spec.?failureDomains : oldObject.?spec.?template.?spec.?failureDomains).orValue([])
  - name: changed
    expression: variables.domains.filter(d, !(d in variables.oldDomains))
  - name: isCluster
    expression: object.kind == 'CloudStackCluster'
  - name: isProvisioned
    expression: variables.isCluster && oldObject != null && oldObject.?status.?ready.orValue(false)
  - name: newSecrets
    expression: >-
      variables.changed.filter(d, has(d.acsEndpoint) && d.acsEndpoint.?name.orValue('') != '' &&
      d.acsEndpoint.?namespace.orValue('').trim() in ['', request.namespace] &&
      !variables.oldDomains.exists(o, has(o.acsEndpoint) && o.acsEndpoint == d.acsEndpoint &&
      o.?account.orValue('') == d.?account.orValue('') && o.?domain.orValue('') == d.?domain.orValue('') &&
      o.?project.orValue('') == d.?project.orValue(''))).map(d, d.acsEndpoint.name)
  {{- /* An expression can afford two questions to the authorizer. */}}
  - name: readsAllSecrets
    expression: authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
validations:
  - expression: >-
      size(variables.newSecrets) == 0 || variables.readsAllSecrets ||
      (variables.newSecrets.all(name, name == variables.newSecrets[0]) &&
      authorizer.group('').resource('secrets').namespace(request.namespace).name(string(variables.newSecrets[0])).check('get').allowed())
    reason: Forbidden
    message: acsEndpoint names a Secret of this namespace that you may not read; ask for the right to get it, or name one new Secret at a time
  - expression: >-
      object.metadata.?annotations.orValue({}).all(key, !key.startsWith('cloudstack-operator/network-') ||
      (oldObject != null && oldObject.metadata.?annotations[?key].orValue('') == object.metadata.annotations[key])) ||
      authorizer.group(request.resource.group).resource('cloudstackisolatednetworks').subresource('status').namespace(request.namespace).check('patch').allowed()
    reason: Forbidden
    message: only the provider can set an annotation cloudstack-operator/network-ID, which says what was made in CloudStack
  - expression: "!variables.isCluster || size(variables.domains) > 0 || (oldObject != null && size(variables.oldDomains) == 0)"
    message: spec.failureDomains is empty; add a failure domain
  - expression: >-
      !variables.isCluster || variables.changed.all(d,
      d.?name.orValue('').matches('^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$') &&
      variables.domains.filter(o, o.?name.orValue('') == d.name).size() == 1)
    message: each of spec.failureDomains needs a name of its own, made of lower-case letters, digits, hyphens and dots
  - expression: "!variables.isCluster || variables.changed.all(d, d.?acsEndpoint.?name.orValue('') != '')"
    message: each of spec.failureDomains needs acsEndpoint.name, the Secret with the credentials
  - expression: >-
      !variables.isCluster || variables.changed.all(d,
      (d.?zone.?name.orValue('') != '' || d.?zone.?id.orValue('') != '') &&
      (d.?zone.?network.?name.orValue('') != '' || d.?zone.?network.?id.orValue('') != ''))
    message: each of spec.failureDomains needs a name or an id in both zone and zone.network
  - expression: >-
      !variables.isProvisioned || variables.changed.all(d, variables.oldDomains.all(o, o.name != d.?name.orValue('') ||
      {{- range $index, $field := list "acsEndpoint.?name" "account" "domain" "project" "zone.?name" "zone.?id" "zone.?network.?name" "zone.?network.?id" "zone.?network.?type" "zone.?network.?gateway" "zone.?network.?netmask" "zone.?network.?offering" "zone.?network.?vpc.?name" "zone.?network.?vpc.?id" "acsEndpoint.?namespace" }}
      {{ if $index }}&& {{ end }}d.?{{ $field }}.orValue('') == o.?{{ $field }}.orValue('')
      {{- end }}))
    message: a failure domain of a provisioned cluster cannot be edited; add one with a new name, and remove the old one
  - expression: >-
      !variables.isProvisioned || oldObject.spec.?controlPlaneEndpoint.?host.orValue('') == '' ||
      object.spec.?controlPlaneEndpoint.?host.orValue('') == '' ||
      (object.spec.controlPlaneEndpoint.host == oldObject.spec.controlPlaneEndpoint.host &&
      (object.spec.controlPlaneEndpoint.?port.orValue(0) == oldObject.spec.controlPlaneEndpoint.?port.orValue(0) ||
      [object, oldObject].all(it, it.spec.controlPlaneEndpoint.?port.orValue(0) in [0, 6443])))
    message: spec.controlPlaneEndpoint of a provisioned cluster cannot change, since its certificates name it
{{- end }}

{{- /* Cluster API tries each change of a ClusterClass's template as a dry run, to learn whether it needs a new one. */}}
{{- define "cloudstack.machines" }}
{{- include "cloudstack.match" (list "cloudstackmachines" "cloudstackmachinetemplates") }}
variables:
  - name: spec
    expression: >-
      (object.kind == 'CloudStackMachine' ? object.?spec : object.?spec.?template.?spec).orValue({})
  - name: old
    expression: >-
      oldObject == null ? {} : (object.kind == 'CloudStackMachine' ? oldObject.?spec : oldObject.?spec.?template.?spec).orValue({})
  - name: mayChange
    expression: >-
      oldObject == null || (request.dryRun && 'topology.cluster.x-k8s.io/dry-run' in object.metadata.?annotations.orValue({}))
validations:
  {{- range list "offering" "template" }}
  - expression: >-
      oldObject != null || variables.spec.?{{ . }}.?name.orValue('') != '' || variables.spec.?{{ . }}.?id.orValue('') != ''
    message: {{ . }} needs a name or an id
  {{- end }}
  - expression: oldObject != null || variables.spec.?affinity.orValue('').lowerAscii() in ['', 'no', 'pro', 'anti']
    message: affinity must be pro, anti or no
  - expression: >-
      oldObject != null || variables.spec.?affinity.orValue('').lowerAscii() in ['', 'no'] ||
      size(variables.spec.?affinityGroupIDs.orValue([])) == 0
    message: affinity and affinityGroupIDs exclude each other; remove one
  {{- $fixed := dict "offering.?name" "''" "offering.?id" "''" "template.?name" "''" "template.?id" "''" "diskOffering.?name" "''" "diskOffering.?id" "''" "diskOffering.?customSizeInGB" "0" "sshKey" "''" "affinity" "''" "details" "{}" "affinityGroupIDs" "[]" "networks" "[]" }}
  {{- range $field, $empty := $fixed }}
  - expression: >-
      variables.mayChange || variables.spec.?{{ $field }}.orValue({{ $empty }}) == variables.old.?{{ $field }}.orValue({{ $empty }})
    message: {{ replace "?" "" $field }} cannot change; make a CloudStackMachineTemplate with a new name, and point to that
  {{- end }}
{{- end }}

{{- /* Whoever writes these directly chooses credentials, and what is destroyed with them. */}}
{{- define "cloudstack.records" }}
{{- include "cloudstack.match" (list "cloudstackfailuredomains" "cloudstackisolatednetworks" "cloudstackaffinitygroups" "cloudstackmachines") }}
variables:
  - name: isSame
    expression: >-
      [oldObject == null ? {} : oldObject].all(old,
      {{- range $index, $field := list "metadata.?annotations[?'cloudstack-operator/state']" "spec.?instanceID" "spec.?acsEndpoint.?name" "spec.?acsEndpoint.?namespace" }}
      {{ if $index }}&& {{ end }}object.?{{ $field }}.orValue('') in ['', string(old.?{{ $field }}.orValue(''))]
      {{- end }})
  - name: namesNetworkOrGroup
    expression: >-
      object.kind in ['CloudStackIsolatedNetwork', 'CloudStackAffinityGroup'] &&
      (oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({}))
validations:
  - expression: >-
      (variables.isSame && !variables.namesNetworkOrGroup) ||
      authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed() &&
      authorizer.group(request.resource.group).resource(request.resource.resource).subresource('status').namespace(request.namespace).check('patch').allowed()
    reason: Forbidden
    message: >-
      only the provider, and whoever may patch this kind's status and read this namespace's Secrets, can say which
      credentials are used or what was made in CloudStack
{{- end }}

{{- if include "operator.isProvider" . }}
{{- range $name := list "clusters" "machines" "records" }}
{{- include "operator.policy" (dict "root" $ "name" $name "spec" (print "cloudstack." $name)) }}
{{- end }}
{{- end }}
