{{- /* The operator cannot know who wrote an object. These check that the author could have done the same directly. */}}

{{- /* Takes a list of resources of the operator's group. */}}
{{- define "imageBuilder.writesTo" }}
matchConstraints:
  resourceRules:
    - apiGroups: [kubernetesupgraded.dimitrikoshkin.com]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: {{ toJson . }}
{{- end }}

{{- /* The garbage collector's edits of owners and finalizers are not the author's. */}}
{{- define "imageBuilder.isEdited" -}}
oldObject == null || object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations
{{- end }}

{{- define "imageBuilder.mayCreateJobs" -}}
authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
{{- end }}

{{- define "imageBuilder.clusters" -}}
authorizer.group('cluster.x-k8s.io').resource('clusters').namespace(request.namespace)
{{- end }}

{{- /* Such a user can record any Job as an image's own, or set any Cluster's image. */}}
{{- define "imageBuilder.mayReportIds" -}}
authorizer.group('kubernetesupgraded.dimitrikoshkin.com').resource('machineimages').subresource('status').namespace(request.namespace).check('patch').allowed() || {{ include "imageBuilder.clusters" . }}.check('patch').allowed()
{{- end }}

{{- define "imageBuilder.builds" }}
{{- include "imageBuilder.writesTo" (list "machineimages" "machineimagetemplates" "machineimagesyncers") }}
variables:
  - name: changed
    expression: >-
      ['version', 'packageVersion', 'jobTemplate', 'rebuildSchedule', 'template', 'versionRange', 'sourceRef', 'machineImageTemplateRef']
      .filter(field, oldObject == null || object.?spec[?field] != oldObject.?spec[?field])
  - name: apiVersion
    expression: object.?spec.?sourceRef.?apiVersion.orValue('')
  - name: kind
    expression: object.?spec.?sourceRef.?kind.orValue('').lowerAscii()
  {{- /* A policy cannot look up a kind's plural. For an irregular one, the author needs the right on the whole group. */}}
  - name: plural
    expression: >-
      variables.kind.matches('[^aeiou]y$') ? variables.kind.substring(0, size(variables.kind) - 1) + 'ies' :
      variables.kind + (variables.kind.matches('(s|x|z|ch|sh)$') ? 'es' : 's')
validations:
  - expression: size(variables.changed) == 0 || {{ include "imageBuilder.mayCreateJobs" . }}
    reason: Forbidden
    message: This runs a Job under any ServiceAccount, so you need the right to create jobs in this namespace.
  - expression: >-
      !('sourceRef' in variables.changed) || variables.kind == '' ||
      variables.apiVersion.startsWith('kubernetesupgraded.dimitrikoshkin.com/') ||
      authorizer.group(variables.apiVersion.split('/')[0]).resource(variables.plural).namespace(request.namespace)
      .name(object.spec.sourceRef.?name.orValue('')).check('get').allowed()
    reason: Forbidden
    message: You need the right to get the object in spec.sourceRef.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "builds" "spec" "imageBuilder.builds") }}

{{- define "imageBuilder.sources" }}
{{- include "imageBuilder.writesTo" (list "debianrepositorysources") }}
matchConditions:
  - name: call-changes
    expression: >-
      oldObject == null || object.?spec.?url != oldObject.?spec.?url || object.?spec.?secretRef != oldObject.?spec.?secretRef
validations:
  - expression: {{ include "imageBuilder.mayCreateJobs" . }}
    reason: Forbidden
    message: This calls spec.url from inside the cluster, so you need the right to create jobs in this namespace.
  - expression: >-
      !object.?spec.?secretRef.hasValue() ||
      authorizer.group('').resource('secrets').namespace(request.namespace).name(object.spec.secretRef.name).check('get').allowed()
    reason: Forbidden
    message: The Secret in spec.secretRef is sent to spec.url, so you need the right to get that Secret.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "sources" "spec" "imageBuilder.sources") }}

{{- define "imageBuilder.automations" }}
{{- include "imageBuilder.writesTo" (list "inclusterupgradeautomations" "clusterclassclusterupgraders") }}
matchConditions:
  - name: edited
    expression: {{ include "imageBuilder.isEdited" . }}
validations:
  - expression: >-
      [object, oldObject].all(it, it == null ||
      {{ include "imageBuilder.clusters" . }}.name(it.?spec.?clusterName.orValue('')).check('patch').allowed())
    reason: Forbidden
    message: This upgrades the Cluster in spec.clusterName, so you need the right to patch that Cluster.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "automations" "spec" "imageBuilder.automations") }}

{{- /* It is checked once for each automation of the namespace. A cluster may lack one of the two kinds, which must
refuse nothing, so failures are ignored and no expression here may be able to fail. */}}
{{- define "imageBuilder.chain" }}
failurePolicy: Ignore
{{- include "imageBuilder.writesTo" (list "debianrepositorysources" "machineimagetemplates" "machineimagesyncers" "machineimages" "plans") }}
variables:
  - name: cluster
    expression: params.?spec.?clusterName.orValue('')
validations:
  - expression: >-
      {{ include "imageBuilder.clusters" . }}.name(variables.cluster).check('patch').allowed() ||
      !({{ include "imageBuilder.isEdited" . }})
    reason: Forbidden
    messageExpression: >-
      'An automation upgrades Cluster ' + variables.cluster + ' to the images of this namespace, so you need the right to patch that Cluster.'
{{- end }}
{{- range $name, $kind := dict "chain" "InClusterUpgradeAutomation" "released-chain" "ClusterClassClusterUpgrader" }}
{{- $params := dict "apiVersion" "kubernetesupgraded.dimitrikoshkin.com/v1alpha1" "kind" $kind }}
{{- include "operator.policy" (dict "root" $ "name" $name "spec" "imageBuilder.chain" "forEach" $params) }}
{{- end }}

{{- /* The rest keeps those who may edit Jobs and pods from changing what a build reports. The operator names a build's
Job NAME-imagebuild-HASH, and Kubernetes names its pods after it. */}}
{{- define "imageBuilder.jobs" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs]}
matchConditions:
  - name: report-changes
    expression: >-
      oldObject.metadata.?labels[?'kubernetesupgraded.dimitrikoshkin.com/machine-image-name'].hasValue() &&
      object.metadata.?labels[?'kubernetesupgraded.dimitrikoshkin.com/machine-image-name'] !=
      oldObject.metadata.?labels[?'kubernetesupgraded.dimitrikoshkin.com/machine-image-name'] ||
      ['kubernetesupgraded.dimitrikoshkin.com/image-id', 'kubernetesupgraded.dimitrikoshkin.com/rebuild-accepted']
      .exists(key, object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
variables:
  - name: podPrefix
    expression: "size(request.name) < 58 ? request.name + '-' : request.name.substring(0, 58)"
validations:
  - expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([])
      .exists(pod, pod.startsWith(variables.podPrefix) && size(pod) == size(variables.podPrefix) + 5) ||
      {{ include "imageBuilder.mayReportIds" . }}
    reason: Forbidden
    message: Only the build's own pod reports an image's id. Others need the right to patch clusters or machineimages/status.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "jobs" "spec" "imageBuilder.jobs") }}

{{- define "imageBuilder.isBuildPod" -}}
matches('-imagebuild-[0-9a-f]{8}-[a-z0-9]{5}$')
{{- end }}

{{- define "imageBuilder.isOwnedByBuild" -}}
metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job' && owner.name.matches('-imagebuild-[0-9a-f]{8}$'))
{{- end }}

{{- define "imageBuilder.pods" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
matchConditions:
  - name: of-a-build
    expression: >-
      object.metadata.?name.orValue('').{{ include "imageBuilder.isBuildPod" . }} || object.{{ include "imageBuilder.isOwnedByBuild" . }}
validations:
  - expression: >-
      oldObject != null ||
      authorizer.group('batch').resource('jobs').subresource('status').namespace(request.namespace).check('update').allowed()
    reason: Forbidden
    message: Only the Job controller creates the pods of an image's build.
  {{- /* The Job controller would adopt any pod that has the Job's labels. */}}
  - expression: >-
      oldObject == null || oldObject.metadata.name.{{ include "imageBuilder.isBuildPod" . }} ||
      oldObject.{{ include "imageBuilder.isOwnedByBuild" . }}
    reason: Forbidden
    message: The Job of an image's build adopts no pod.
  - expression: >-
      oldObject == null ||
      (object.spec.containers + object.spec.?initContainers.orValue([])).map(it, it.?image) ==
      (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).map(it, it.?image) ||
      {{ include "imageBuilder.mayReportIds" . }}
    reason: Forbidden
    message: To change what an image's build runs, you need the right to patch clusters or machineimages/status.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "pods" "spec" "imageBuilder.pods") }}

{{- define "imageBuilder.podAccess" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec, pods/attach]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts/token]}
matchConditions:
  - name: of-a-build
    expression: >-
      (request.subResource == 'token' ? object.?spec.?boundObjectRef.?name.orValue('') : request.name)
      .{{ include "imageBuilder.isBuildPod" . }}
validations:
  - expression: >-
      'system:nodes' in request.userInfo.groups || {{ include "imageBuilder.mayReportIds" . }}
    reason: Forbidden
    message: To act inside an image's build, you need the right to patch clusters or machineimages/status.
{{- end }}
{{- include "operator.policy" (dict "root" . "name" "pod-access" "spec" "imageBuilder.podAccess") }}
