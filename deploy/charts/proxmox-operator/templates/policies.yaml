{{- /* The operator cannot know who wrote an object, so these policies check that the author could have done the same. */}}

{{- define "proxmox.variables" }}
variables:
  - {name: old, expression: "oldObject == null ? dyn({}) : dyn(oldObject)"}
  - {name: spec, expression: "dyn(object).?spec.orValue({})"}
  - {name: oldSpec, expression: "variables.old.?spec.orValue({})"}
  # Where the object's Secrets and Certificates are.
  - name: home
    expression: >-
      has(request.namespace) && request.namespace != '' ? request.namespace : {{ squote .Release.Namespace }}
{{- end }}

{{- define "proxmox.connections" }}
matchConstraints:
  resourceRules:
    - apiGroups: [proxmox.alperen.cloud]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [proxmoxconnections]
{{ include "proxmox.variables" . }}
  # Each is a namespace and a name.
  - name: secrets
    expression: >-
      ['secretFrom', 'passwordFrom']
        .filter(field, field in variables.spec && variables.spec != variables.oldSpec)
        .map(field, [
          variables.spec[field].?namespace.orValue('') == '' ? variables.home : string(variables.spec[field].namespace),
          string(variables.spec[field].?name.orValue(''))
        ])
validations:
  - expression: >-
      variables.secrets.all(it, authorizer.group('').resource('secrets').namespace(it[0]).name(it[1]).check('get').allowed())
    reason: Forbidden
    messageExpression: >-
      'The operator sends Secret ' + variables.secrets[0][0] + '/' + variables.secrets[0][1] + ' to spec.endpoint, so writing this spec needs the right to get that Secret'
  - expression: >-
      !variables.spec.?tokenID.orValue('').contains('=') || variables.spec.?tokenID == variables.oldSpec.?tokenID
    message: spec.tokenID takes only user@realm!name; what follows the '=' goes into spec.secretFrom or spec.secret
{{- end }}

{{- define "proxmox.objects" }}
{{- $cure := "' needs the right to update ' + (variables.connection == '' ? 'every ProxmoxConnection' : 'ProxmoxConnection ' + variables.connection)" }}
matchConstraints:
  resourceRules:
    - apiGroups: [proxmox.alperen.cloud]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources:
        - containers
        - customcertificates
        - guestbackuppolicies
        - storagedownloadurls
        - virtualmachines
        - virtualmachinesets
        - virtualmachinesnapshots
        - virtualmachinetemplates
matchConditions:
  # The operator writes members and downloads for objects that have been judged already.
  - name: not-the-operator
    expression: >-
      !authorizer.group('admission.proxmox.alperen.cloud').resource('policies').check('bypass').allowed()
{{ include "proxmox.variables" . }}
  - {name: annotations, expression: "dyn(object).metadata.?annotations.orValue({})"}
  - {name: oldAnnotations, expression: "variables.old.?metadata.?annotations.orValue({})"}
  - {name: connection, expression: "string(variables.spec.?connectionRef.?name.orValue(''))"}
  - {name: sameConnection, expression: "variables.connection == variables.oldSpec.?connectionRef.?name.orValue('')"}
  - name: editsConnection
    expression: >-
      ['update', 'patch'].exists(verb, authorizer.group('proxmox.alperen.cloud').resource('proxmoxconnections')
        .name(variables.connection).check(verb).allowed())
  # VMIDs are reused, and the name is all that keeps a forgotten `adopt` from reaching the next guest of that VMID.
  - name: grants
    expression: >-
      ['proxmox.alperen.cloud/adopt', 'proxmox.alperen.cloud/may-use'].filter(name, name in variables.annotations && (
        variables.annotations[?name] != variables.oldAnnotations[?name] || !variables.sameConnection
        || name.endsWith('/adopt') && variables.spec.?name != variables.oldSpec.?name))
  - name: records
    expression: >-
      ['proxmox.alperen.cloud/state', 'proxmox.alperen.cloud/installed'].filter(name,
        name in variables.annotations && variables.annotations[?name] != variables.oldAnnotations[?name])
  # Each of these holds the new value and the old.
  - name: urls
    expression: "[variables.spec, variables.oldSpec].map(spec, spec.?imageConfig.orValue(spec).?url.orValue(''))"
  - name: passwords
    expression: >-
      [variables.spec, variables.oldSpec].map(spec, [spec, spec.?template.orValue({}), spec.?vmSpec.orValue({})]
        .filter(part, part.?cloudInitConfig.?passwordFrom.hasValue()).map(part, part.cloudInitConfig.passwordFrom))
  - name: userData
    expression: >-
      [variables.spec, variables.oldSpec].map(spec, [spec.?template.orValue({}), spec.?vmSpec.orValue({})]
        .filter(part, part.?cloudInitConfig.?userData.hasValue()).map(part, part.cloudInitConfig.userData))
  - name: envSecrets
    expression: >-
      [variables.spec, variables.oldSpec].map(spec, spec.?template.?env.orValue([])
        .filter(it, it.?valueFrom.?secretKeyRef.hasValue()).map(it, it.valueFrom.secretKeyRef))
  # An expression can afford only two questions to the authorizer.
  - name: readsAllSecrets
    expression: authorizer.group('').resource('secrets').namespace(variables.home).check('get').allowed()
  - name: snippets
    expression: >-
      [variables.spec, variables.oldSpec].map(spec, [spec, spec.?template.orValue({}), spec.?vmSpec.orValue({})]
        .filter(part, part.?cloudInitConfig.?custom.hasValue()).map(part, part.cloudInitConfig.custom)
        + [spec].filter(part, part.?additionalConfig.?cicustom.hasValue()).map(part, part.additionalConfig.cicustom))
  - name: rawDevices
    expression: >-
      [variables.spec, variables.oldSpec].map(spec,
        (spec.?template.?pciDevices.orValue([]) + spec.?vmSpec.?pciDevices.orValue([]) + spec.?pciDevices.?devices.orValue([]))
          .filter(device, device.?type.orValue('') == 'raw').map(device, device.?deviceID.orValue('')))
  - name: changesCertificate
    expression: request.resource.resource == 'customcertificates' && variables.spec != variables.oldSpec
validations:
  - expression: size(variables.grants) == 0 || variables.editsConnection
    reason: Forbidden
    messageExpression: >-
      'The annotation ' + variables.grants[0] + ' reaches guests that this object did not make, so setting it, or redirecting an object that has it,' + {{ $cure }}
  - expression: >-
      request.resource.resource != 'storagedownloadurls' || oldObject == null ||
      ['node', 'storage', 'content', 'filename', 'compression'].all(field, variables.spec[?field] == variables.oldSpec[?field])
      || variables.editsConnection
    reason: Forbidden
    messageExpression: >-
      'A download removes its file when it is deleted, so pointing it at another' + {{ $cure }}
  - expression: size(variables.records) == 0 || authorizer.requestResource.subresource('status').check('patch').allowed()
    reason: Forbidden
    messageExpression: >-
      'The annotation ' + variables.records[0] + ' is the record of the operator; leave it out, or as it is'
  - expression: >-
      variables.urls[0] == '' || variables.urls[0] == variables.urls[1] && variables.sameConnection || variables.editsConnection
    reason: Forbidden
    messageExpression: >-
      'A Proxmox node fetches the url from its own network, so setting it' + {{ $cure }}
  - expression: >-
      variables.passwords[0] == variables.passwords[1] && variables.sameConnection
      || variables.passwords[0].all(secret, authorizer.group('').resource('secrets').namespace(variables.home)
        .name(secret.?name.orValue('')).check('get').allowed())
    reason: Forbidden
    messageExpression: >-
      'cloudInitConfig.passwordFrom hands a Secret to the guest, so it needs the right to get that Secret in namespace ' + variables.home
  - expression: >-
      variables.userData[0] == variables.userData[1] && variables.sameConnection
      || variables.userData[0].all(it, authorizer.group('').resource('secrets').namespace(variables.home)
        .name(it.?secretKeyRef.?name.orValue('')).check('get').allowed())
    reason: Forbidden
    messageExpression: >-
      'cloudInitConfig.userData hands a Secret to the guest, so it needs the right to get that Secret in namespace ' + variables.home
  - expression: >-
      size(variables.snippets[0]) == 0 || variables.snippets[0] == variables.snippets[1] && variables.sameConnection
      || variables.editsConnection
    reason: Forbidden
    messageExpression: >-
      'A snippet on a node can hold the secrets of other guests, so naming one in cloudInitConfig.custom or cicustom' + {{ $cure }}
  - expression: >-
      variables.rawDevices[0].all(id, variables.sameConnection && id in variables.rawDevices[1]) || variables.editsConnection
    reason: Forbidden
    messageExpression: >-
      'A raw PCI device gives the guest a part of the node, so adding one to pciDevices' + {{ $cure }}
  - expression: >-
      variables.envSecrets[0] == variables.envSecrets[1] && variables.sameConnection
      || size(variables.envSecrets[0]) == 0 || variables.readsAllSecrets
      || variables.envSecrets[0].all(secret, secret.?name == variables.envSecrets[0][0].?name)
        && authorizer.group('').resource('secrets').namespace(variables.home)
          .name(variables.envSecrets[0][0].?name.orValue('')).check('get').allowed()
    reason: Forbidden
    messageExpression: >-
      'env.valueFrom hands a Secret to the guest, so it needs the right to get that Secret, or for several all Secrets, in namespace ' + variables.home
  - expression: "!variables.changesCertificate || variables.editsConnection"
    reason: Forbidden
    messageExpression: >-
      'Choosing the certificate of a node' + {{ $cure }}
  - expression: >-
      !variables.changesCertificate
      || authorizer.group('cert-manager.io').resource('certificates').namespace(variables.home).check('create').allowed()
      && authorizer.group('').resource('secrets').namespace(variables.home)
        .name(variables.spec.?certManagerSpec.?secretName.orValue('')).check('get').allowed()
    reason: Forbidden
    messageExpression: >-
      'spec.certManagerSpec needs the rights to create Certificates, and to get the Secret that secretName names, in namespace ' + variables.home
{{- end }}

{{- include "operator.policy" (dict "root" . "name" "connections" "spec" "proxmox.connections") }}
{{- include "operator.policy" (dict "root" . "name" "objects" "spec" "proxmox.objects") }}
