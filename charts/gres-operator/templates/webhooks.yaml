{{- /*
Most webhooks come as a pair with opposite match conditions. One fails closed: it takes the requests that must
not go unchecked, and refuses them while the operator is down. The other fails open: it takes the rest, and
lets them through.

A match condition makes the API server convert the whole pod, and a label selector does not. So the pod webhook
has no conditions. It fails open, and puts the label admission.gres.dev/via on each pod that must not miss it.
A pod that has the label goes to marked-pods, which is the same webhook failing closed. A pod that should have
the label and lacks it is stopped by gpu-pods. Pods in a namespace that a pattern exempts do reach the pod
webhook, which leaves them alone.
*/}}
{{- $pair := list true false }}
{{- $maxGrace := include "gres.seconds" .Values.maxGracePeriod | int }}
{{- if or (eq $maxGrace 0) (gt $maxGrace 604800) }}
{{- fail "maxGracePeriod must be from 1s to 7d: with none, a pod's GPUs would be given away while it still runs" }}
{{- end }}
{{- if gt (include "gres.seconds" (.Values.repairDelay | default "") | int) 604800 }}
{{- fail "repairDelay must be at most 7d" }}
{{- end }}
{{- /* Until a replica has run, gpu-pods has a condition that keeps it to pods with our keys, so that a release that
cannot start stops no plain GPU pod. The operator takes the condition out. Only Helm itself can look into the cluster: a tool that
renders the chart again and again would keep putting the condition back. */}}
{{- $isNew := false }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $live := lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" (include "gres.name" .) }}
{{- $isNew = or (not $live) (toJson $live.webhooks | contains "no-replica-has-run-yet") }}
{{- end }}
{{- $guarded := prepend .Values.guardedSchedulerUsers (include "gres.user" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gres.webhookMetadata" . }}
webhooks:
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "marked-pods" "pods" $closed) "closed" $closed) }}
  {{- if $closed }}
  objectSelector:
    matchExpressions:
    - {key: {{ include "gres.viaLabel" $ }}, operator: Exists}
  {{- else }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
{{- end }}
{{- /* This webhook lets a pod's manifest be applied again, although we replaced some of its values. */}}
{{ include "gres.webhook" (dict "root" . "name" "updates" "closed" false) }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: sets-what-we-replaced
    expression: >-
      object.spec.?schedulerName != oldObject.spec.?schedulerName
        || oldObject.metadata.?annotations[?'gres.dev/replaced'].hasValue() && object.spec != oldObject.spec
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "guard" "other-schedulers" $closed) "closed" $closed) }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: side
    expression: >-
      {{ if not $closed }}!{{ end }}(request.userInfo.username in {{ toJson $guarded }}
        || {{ include "gres.hasKeys" "object.metadata" | indent 8 | trim }})
{{- end }}
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-workloads" "workloads" $closed) "closed" $closed) }}
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
  - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
  - {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: not-copied-by-a-controller
    expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager',
        'system:serviceaccount:kube-system:deployment-controller',
        'system:serviceaccount:kube-system:cronjob-controller'])
  - name: template-changes
    expression: >-
      oldObject == null || {{ include "gres.template" "object" }} != {{ include "gres.template" "oldObject" }}
      {{- if not $closed }}
        || {{ include "gres.setsKeys" $ | indent 8 | trim }}
        || [{{ include "gres.template" "object" }}.?metadata.orValue({})].exists(m,
          m.?annotations[?'gres.dev/gang-size'].hasValue() || m.?labels[?'gres.dev/gang-size'].hasValue())
        && object.spec != oldObject.spec
      {{- end }}
  - name: side
    expression: >-
      {{ if not $closed }}oldObject != null && {{ include "gres.template" "object" }} == {{ include "gres.template" "oldObject" }}
        || !{{ end }}[object, oldObject].exists(w, w != null && [{{ include "gres.template" "w" }}.?metadata.orValue({})].exists(m,
        {{ include "gres.hasKeys" "m" | indent 8 | trim }}))
{{- end }}
{{- /* This webhook notes on a GpuQuota that its parent and its GRES exist, so that a restore may bring it back first. */}}
{{ include "gres.webhook" (dict "root" . "name" "quotas" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [gpuquotas], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: could-matter
    expression: >-
      oldObject == null || object.?spec != oldObject.?spec
        || object.metadata.?annotations[?'gres.dev/seen'] != oldObject.metadata.?annotations[?'gres.dev/seen']
{{- /* This webhook records who made a GpuBooking and what its policies give it, and lets no user change that. */}}
{{ include "gres.webhook" (dict "root" . "name" "grants" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [gpubookings], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: not-the-operator
    expression: request.userInfo.username != '{{ include "gres.user" . }}'
  - name: could-matter
    expression: >-
      oldObject == null || object.?spec != oldObject.?spec || object.metadata.?annotations != oldObject.metadata.?annotations
{{- /* This webhook answers kubectl gres with a user's own figures. */}}
{{ include "gres.webhook" (dict "root" . "name" "usage-reviews" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [usagereviews], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "gres.webhookMetadata" . }}
webhooks:
{{- range $closed := $pair }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-pods" "placed-pods" $closed) "closed" $closed) }}
  {{- /* A pod whose via label is "scheduler" is skipped, since the binding webhook checks it when it is bound.
  One whose label is "either" is checked here if another webhook has given it a nodeName by now. */}}
  objectSelector:
    matchExpressions:
    - {key: {{ include "gres.viaLabel" $ }}, operator: NotIn, values: [scheduler{{ if not $closed }}, either{{ end }}]}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  {{- if and $closed $isNew }}
  - name: no-replica-has-run-yet
    expression: >-
      {{ include "gres.hasKeys" "object.metadata" | indent 8 | trim }}
  {{- end }}
  - name: side
    expression: >-
      {{- if $closed }}
      object.metadata.?labels[?'{{ include "gres.viaLabel" $ }}'].orValue('') == 'either' ? has(object.spec.nodeName)
        : {{ include "gres.concernsUs" . | indent 8 | trim }}
        || {{ include "gres.hasClaims" . | indent 8 | trim }}
      {{- else }}
      has(object.spec.nodeName) && !{{ include "gres.concernsUs" . | indent 8 | trim }}
        && !{{ include "gres.hasClaims" . | indent 8 | trim }}
      {{- end }}
{{ include "gres.webhook" (dict "root" $ "name" (ternary "gpu-resizes" "resizes" $closed) "closed" $closed) }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/resize], operations: [UPDATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: side
    expression: >-
      {{ if not $closed }}!{{ end }}{{ include "gres.concernsUs" . | indent 8 | trim }}
{{- end }}
{{- /* The next two webhooks refuse nothing. They shorten a grace period that would keep a pod running after a
reservation or a budget needs it gone. */}}
{{ include "gres.webhook" (dict "root" . "name" "deletions" "closed" false) }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: long-grace
    expression: >-
      request.userInfo.username != '{{ include "gres.user" . }}'
        && has(oldObject.spec.nodeName) && !has(oldObject.metadata.deletionTimestamp)
        && request.?options.?gracePeriodSeconds.orValue(oldObject.spec.?terminationGracePeriodSeconds.orValue(30)) > {{ $maxGrace }}
{{ include "gres.webhook" (dict "root" . "name" "evictions" "closed" false) }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  {{- include "gres.matchConditions" $ | nindent 2 }}
  - name: not-the-operator
    expression: request.userInfo.username != '{{ include "gres.user" . }}'
{{ include "gres.webhook" (dict "root" . "name" "resources" "closed" true) }}
  rules:
  - {apiGroups: [gres.dev], apiVersions: [v1alpha1], resources: [gpureservations, gpubookings, grespolicies, gpuquotas, tieredresources], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: spec-changes
    expression: oldObject == null || oldObject.metadata.generation != object.metadata.generation
