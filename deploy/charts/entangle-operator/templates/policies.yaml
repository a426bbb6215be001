{{- /*
A spec chooses an image, its privileges, the Secrets in its environment and the addresses that it calls. That is all
that a workload of the author's own could do, so they must be allowed to create each child themselves. Pod Security
and quotas then judge the pods as they judge any other.
*/}}

{{- /* Takes an API group and a resource. */}}
{{- define "entangle.mayCreate" -}}
authorizer.group('{{ first . }}').resource('{{ last . }}').namespace(request.namespace).check('create').allowed()
{{- end }}

{{- /* Takes a resource. Labels, annotations and finalizers can be edited without further rights. */}}
{{- define "entangle.specIsWritten" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [entangle.kairos.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [{{ . }}]}
matchConditions:
  - name: spec-is-written
    expression: has(object.spec) && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)
{{- end }}

{{- define "entangle.entanglements" }}
{{- include "entangle.specIsWritten" "entanglements" }}
validations:
  - expression: {{ include "entangle.mayCreate" (list "apps" "deployments") | quote }}
    reason: Forbidden
    message: >-
      An Entanglement runs a Deployment with this namespace's Secrets and network.
      Ask for the right to create deployments here, which the role edit has
  - expression: >-
      !(has(object.spec.inbound) && object.spec.inbound) || {{ include "entangle.mayCreate" (list "" "services") }}
    reason: Forbidden
    message: >-
      spec.serviceSpec becomes a Service, with its externalIPs and node ports.
      Ask for the right to create services here, which the role edit has
  - expression: >-
      !has(object.spec.replicas) || object.spec.replicas == 1 ||
      {{ include "entangle.mayCreate" (list "policy" "poddisruptionbudgets") }}
    reason: Forbidden
    message: >-
      spec.replicas brings a PodDisruptionBudget.
      Ask for the right to create poddisruptionbudgets here, which the role edit has
{{- end }}

{{- define "entangle.vpns" }}
{{- include "entangle.specIsWritten" "vpns" }}
validations:
  - expression: {{ include "entangle.mayCreate" (list "apps" "daemonsets") | quote }}
    reason: Forbidden
    message: >-
      A VPN runs a privileged DaemonSet.
      Ask for the right to create daemonsets here, which the role edit has
{{- end }}

{{- include "operator.policy" (dict "root" . "name" "entanglements" "spec" "entangle.entanglements") }}
{{- include "operator.policy" (dict "root" . "name" "vpns" "spec" "entangle.vpns") }}
