{{- /*
Most webhooks come as a pair with opposite conditions. The closed one takes what must not go
unchecked and fails while the operator is down. The open one takes the rest, and lets it through.
*/}}
{{- $pair := list true false }}
{{- $guarded := prepend .Values.guardedSchedulerUsers (include "gres.user" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gres.clusterMetadata" . }}
webhooks:
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-pods" "pods" $closed) "path" "/pods" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - name: side
    expression: >-
      {{- if $closed }}
      {{- include "gres.concernsUs" . | nindent 6 }}
      {{- else }}
      {{- /* Only a webhook that was called can be called again, so it must still match what it changed. */}}
      !{{ include "gres.concernsUs" . | indent 6 | trim }}
        || object.metadata.?annotations[?'gres.dev/changes'].orValue('').contains('(GresPolicy ')
      {{- end }}
{{- end }}
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "guard" "other-schedulers" $closed) "path" "/guard" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
  - name: side
    expression: >-
      {{ if not $closed }}!{{ end }}(request.userInfo.username in {{ toJson $guarded }}
        || {{ include "gres.hasKeys" "object.metadata" | indent 8 | trim }})
{{- end }}
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-workloads" "workloads" $closed) "path" "/workloads" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
  - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
  - {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: not-copied-by-a-controller
    expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:deployment-controller',
        'system:serviceaccount:kube-system:cronjob-controller'])
  - name: template-changes
    expression: >-
      oldObject == null || {{ include "gres.template" "object" }} != {{ include "gres.template" "oldObject" }}
  - name: side
    expression: >-
      {{ if not $closed }}!{{ end }}[{{ include "gres.template" "object" }}.?metadata.orValue({})].exists(m,
        {{ include "gres.hasKeys" "m" | indent 8 | trim }})
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "gres.clusterMetadata" . }}
webhooks:
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "placed-gpu-pods" "placed-pods" $closed) "path" "/guard" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
  - name: side
    expression: >-
      (oldObject != null || has(object.spec.nodeName))
        && {{ if not $closed }}!{{ end }}{{ include "gres.concernsUs" . | indent 8 | trim }}
{{- end }}
{{ include "gres.webhook" (dict "root" . "name" "resources" "path" "/resources" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [gpureservations, grespolicies, tieredresources], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: spec-changes
    expression: oldObject == null || oldObject.metadata.generation != object.metadata.generation
