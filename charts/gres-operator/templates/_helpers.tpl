{{/* A cluster has only one install, so the objects' name does not depend on the release. */}}
{{- define "gres.name" -}}gres-operator{{- end }}

{{- define "gres.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "gres.name" . }}
{{- end }}

{{- define "gres.selector" -}}
app.kubernetes.io/name: {{ include "gres.name" . }}
{{- end }}

{{- define "gres.labels" -}}
{{ include "gres.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a cluster-scoped object, and of one in our namespace. */}}
{{- define "gres.clusterMetadata" -}}
metadata:
  name: {{ include "gres.name" . }}
  labels: {{- include "gres.labels" . | nindent 4 }}
{{- end }}

{{- define "gres.metadata" -}}
{{ include "gres.clusterMetadata" . }}
  namespace: {{ .Release.Namespace }}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "gres.isOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* The first of a list of maps as JSON, with each field that a later one sets replaced. */}}
{{- define "gres.overlay" -}}
{{- $all := dict }}
{{- range . }}
{{- range $key, $value := . }}
{{- $_ := set $all $key $value }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Labels or annotations as JSON: the user's, which are the first of a list of two maps, and then ours.
helm --set reads true and 8080 as a boolean and a number, so each value is made a string. */}}
{{- define "gres.withOurs" -}}
{{- $all := dict }}
{{- range $key, $value := include "gres.overlay" . | fromJson }}
{{- $_ := set $all $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* What the Deployment's pods and the uninstall Job's have in common. */}}
{{- define "gres.podSettings" -}}
{{- $confined := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift refuses any user but the one that it assigns. */}}
{{- $user := include "gres.isOpenShift" . | empty | ternary (dict "runAsUser" 65532 "runAsGroup" 65532) dict -}}
serviceAccountName: {{ include "gres.name" . }}
priorityClassName: {{ .Values.priorityClassName | default (include "gres.name" .) }}
securityContext: {{ include "gres.overlay" (list $confined $user .Values.podSecurityContext) }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gres.confined" -}}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext: {{ include "gres.overlay" (list $confined .Values.securityContext) }}
{{- end }}

{{- define "gres.container" -}}
image: {{ required "image.repository is required: build the image, push it, and name it here" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "gres.confined" . }}
{{- end }}

{{/* The exempt namespaces and patterns, but for our own namespace, with a space between each two. */}}
{{- define "gres.exempt" -}}
{{- $platform := include "gres.isOpenShift" . | empty | ternary list (list "openshift" "openshift-*") }}
{{- concat (.Values.exemptNamespaces | default list) $platform | uniq | join " " }}
{{- end }}

{{- define "gres.governedNamespaces" -}}
{{- $names := list }}
{{- range include "gres.exempt" . | splitList " " | compact }}
{{- if not (contains "*" .) }}{{ $names = append $names . }}{{ end }}
{{- end -}}
namespaceSelector:
  matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ append $names .Release.Namespace | uniq | toJson }}
{{- end }}

{{/* The same for one webhook. Takes a dict of root and name. If another manager has added to its selector although
we asked AKS not to, the selector is kept as it is, or Helm 4 would report a conflict. */}}
{{- define "gres.webhookNamespaces" -}}
{{- $selector := (include "gres.governedNamespaces" .root | fromYaml).namespaceSelector }}
{{- $ours := first $selector.matchExpressions }}
{{- range list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
{{- $live := lookup "admissionregistration.k8s.io/v1" . "" (include "gres.name" $.root) }}
{{- if dig "metadata" "annotations" "admissions.enforcer/disabled" "" $live }}
{{- range $live.webhooks }}
{{- if and (eq .name (print $.name ".gres.dev")) (has $ours (.namespaceSelector.matchExpressions | default list)) }}
{{- $selector = .namespaceSelector }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
namespaceSelector: {{ toJson $selector }}
{{- end }}

{{/* Starts a list of match conditions. A selector cannot match a pattern, so the first leaves out the
namespaces that one exempts. */}}
{{- define "gres.matchConditions" -}}
{{- $patterns := list }}
{{- range include "gres.exempt" . | splitList " " }}
{{- if contains "*" . }}{{ $patterns = append $patterns (replace "*" ".*" .) }}{{ end }}
{{- end -}}
matchConditions:
{{- with $patterns }}
- name: not-exempt
  expression: "!request.?namespace.orValue('').matches('^({{ join "|" . }})$')"
{{- end }}
{{- end }}

{{/* The metadata of a webhook configuration. AKS edits each webhook's namespaceSelector unless it is told not to,
and Helm 4 then refuses to upgrade. */}}
{{- define "gres.webhookMetadata" -}}
{{ include "gres.clusterMetadata" . }}
  annotations: {{ include "gres.withOurs" (list .Values.webhookAnnotations (dict "admission.gres.dev/secret-paths" "true" "admissions.enforcer/disabled" "true")) }}
{{- end }}

{{/* The label that the pod webhook puts on each pod that must not be created without it. See webhooks.yaml. */}}
{{- define "gres.viaLabel" -}}admission.gres.dev/via{{- end }}

{{/* What all our webhooks have in common. Takes a dict of root, name and closed (whether it fails closed).
The operator fills in caBundle and a secret path. It knows each webhook by its name. */}}
{{- define "gres.webhook" -}}
- name: {{ .name }}.gres.dev
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  failurePolicy: {{ ternary "Fail" "Ignore" .closed }}
  timeoutSeconds: {{ ternary 10 4 .closed }}
  clientConfig:
    service:
      name: {{ include "gres.name" .root }}
      namespace: {{ .root.Release.Namespace }}
      port: {{ .root.Values.ports.service }}
{{- if not (has .name (list "resources" "grants" "quotas" "usage-reviews")) }}
  {{ include "gres.webhookNamespaces" . }}
{{- end }}
{{- end }}

{{/* CEL: whether the metadata named by the argument has one of our keys. */}}
{{- define "gres.hasKeys" -}}
({{ . }}.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('gres.dev/'))
  || {{ . }}.?labels.orValue({}).exists(k, k.startsWith('gres.dev/')))
{{- end }}

{{/* CEL: whether an update adds one of our keys to the object's own metadata, or changes its value. */}}
{{- define "gres.setsKeys" -}}
(object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('gres.dev/')
    && object.metadata.annotations[?k] != oldObject.metadata.?annotations[?k])
  || object.metadata.?labels.orValue({}).exists(k, k.startsWith('gres.dev/')
    && object.metadata.labels[?k] != oldObject.metadata.?labels[?k]))
{{- end }}

{{/* CEL: whether the pod has one of our keys, or asks for a GPU or a tiered resource. The submitter that
a built-in controller copies from a template does not count: we wrote it there, and it changes nothing of the pod. */}}
{{- define "gres.concernsUs" -}}
(object.metadata.?annotations.orValue({}).exists(k, k.lowerAscii().startsWith('gres.dev/') && (k != 'gres.dev/submitter'
    || !request.userInfo.username.matches('^system:(kube-controller-manager$|serviceaccount:kube-system:)')))
  || object.metadata.?labels.orValue({}).exists(k, k.startsWith('gres.dev/'))
  || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
    c.?resources.?limits.orValue({}).exists(r,
      r.matches('{{ include "gres.gpuPattern" . }}|^gres[.]dev/'))))
{{- end }}

{{/* CEL: whether a new pod has a ResourceClaim, or requests a DeviceClass by name. Either may be for a GPU.
A DaemonSet's pods are spared, since a network driver that claims devices must start before we can. */}}
{{- define "gres.hasClaims" -}}
(!(request.userInfo.username in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:daemon-set-controller']
    && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet'))
  && (size(object.spec.?resourceClaims.orValue([])) > 0
    || (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
      c.?resources.?requests.orValue({}).exists(r, r.startsWith('deviceclass.resource.kubernetes.io/')))))
{{- end }}

{{/* CEL: the pod template of the workload named by the argument. */}}
{{- define "gres.template" -}}
(request.kind.kind == 'CronJob' ? {{ . }}.spec.?jobTemplate.?spec.?template : {{ . }}.spec.?template).orValue({})
{{- end }}

{{/* The seconds in a duration such as 1h30m. */}}
{{- define "gres.seconds" -}}
{{- $seconds := 0 }}
{{- range regexFindAll "[0-9]+[dhms]" . -1 }}
{{- $unit := get (dict "d" 86400 "h" 3600 "m" 60 "s" 1) (regexFind "[dhms]" .) }}
{{- $seconds = add $seconds (mul (atoi (regexFind "[0-9]+" .)) $unit) }}
{{- end }}
{{- $seconds }}
{{- end }}
