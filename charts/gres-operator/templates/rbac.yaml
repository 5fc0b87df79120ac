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
  resources: [gpureservations, grespolicies, tieredresources]
  verbs: [get, list, watch]
# A reservation carries a copy of its booking in an annotation, for backups.
- apiGroups: [gres.dev]
  resources: [gpureservations, gpureservations/status, grespolicies/status, tieredresources/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [limitranges]
  verbs: [list, watch]
# A GRES with a count is advertised here.
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch]
# Patch marks booked nodes for autoscalers.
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
# Nobody is evicted for a pod whose volumes are elsewhere.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [get]
# To ask whether a user administers nodes.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# The operator publishes its own CA and paths, and removes these before an uninstall.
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
# The ledger, the fence and the summary.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch, create, update]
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
