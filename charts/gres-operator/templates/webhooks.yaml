{{- /*
Most webhooks come as a pair with opposite conditions. The closed one takes what must not go
unchecked and fails while the operator is down. The open one takes the rest, and lets it through.

Each condition makes the API server convert the whole pod, and a selector does not. So the pod
webhook has none: it is open, and marks the pods that must not miss it. A pod that comes with the
mark meets it closed, and a pod that should have the mark and lacks it is stopped by gpu-pods.
*/}}
{{- $pair := list true false }}
{{- $guarded := prepend .Values.guardedSchedulerUsers (include "gres.user" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gres.clusterMetadata" . }}
webhooks:
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "marked-pods" "pods" $closed) "path" "/pods" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  {{- if $closed }}
  objectSelector:
    matchExpressions:
    - {key: {{ include "gres.mark" $ }}, operator: Exists}
  {{- else }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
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
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-pods" "placed-pods" $closed) "path" "/guard" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  objectSelector:
    matchExpressions:
    - {key: {{ include "gres.mark" $ }}, operator: NotIn, values: [scheduler]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - name: side
    expression: >-
      {{ if not $closed }}has(object.spec.nodeName) && !{{ end }}{{ include "gres.concernsUs" . | indent 8 | trim }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-resizes" "resizes" $closed) "path" "/guard" "closed" $closed) }}
  {{- include "gres.governedNamespaces" $ | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  matchConditions:
  - name: side
    expression: >-
      {{ if not $closed }}!{{ end }}{{ include "gres.concernsUs" . | indent 8 | trim }}
{{- end }}
{{ include "gres.webhook" (dict "root" . "name" "resources" "path" "/resources" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [gpureservations, grespolicies, tieredresources], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: spec-changes
    expression: oldObject == null || oldObject.metadata.generation != object.metadata.generation
