{{- $name := include "gres.name" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "gres.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gres.clusterMetadata" . }}
rules:
- apiGroups: [gres.dev]
  resources: [gpureservations, gpubookings, grespolicies, gpuquotas, tieredresources]
  verbs: [get, list, watch]
# A reservation carries a copy of its booking in an annotation, for backups.
- apiGroups: [gres.dev]
  resources: [gpureservations, gpureservations/status, gpubookings, gpubookings/status, grespolicies/status, gpuquotas/status, tieredresources/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [limitranges]
  verbs: [list, watch]
# The operator advertises each GRES that has a count in its nodes' status.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates]
  verbs: [get, list, watch]
# Patch frees the GPUs of a claim that no pod runs with. From Kubernetes 1.36 that needs binding too.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/status, resourceclaims/binding]
  verbs: [patch]
# Patch annotates booked nodes, so that autoscalers do not remove them.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch, patch]
# Patch wakes a waiting pod. Delete ends an eviction that a disruption budget has delayed too long.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/eviction, events]
  verbs: [create]
# The operator reads a waiting pod's volumes, so that it evicts nobody from a node that cannot reach them.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get]
# The webhooks ask whether a user administers nodes.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# The operator writes its CA and secret paths into its webhook configurations. Before an uninstall, it deletes
# them and the fail-closed policy's binding.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [{{ $name }}-fence]
  verbs: [delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ $name }}]
  verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gres.metadata" . }}
rules:
# RBAC cannot limit a create by name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}]
  verbs: [get, update]
{{- if .Values.certificates.certManager }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-tls]
  verbs: [get]
{{- end }}
# These ConfigMaps are the ledger and its history, the fail-closed policy's parameters (gres-fence) and the summary of pods.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}, {{ $name }}-scheduler]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gres.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- range $suffix, $role := dict "" $name "-scheduler" "system:kube-scheduler" "-volume-scheduler" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}{{ $suffix }}
  labels: {{- include "gres.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
