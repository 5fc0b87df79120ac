{{- /* Roles for people. Bind them with a ClusterRoleBinding, as most of our resources are cluster-scoped. */}}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "get" "list" "watch" "create" "update" "patch" "delete") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gres.name" $ }}-{{ $role }}
  labels: {{- include "gres.labels" $ | nindent 4 }}
rules:
- apiGroups: [gres.dev]
  resources: [gpureservations, gpubookings, grespolicies, gpuquotas, tieredresources]
  verbs: {{ toJson $verbs }}
# kubectl gres asks for the caller's own usage in a dry run. The operator refuses to let one be stored.
- apiGroups: [gres.dev]
  resources: [usagereviews]
  verbs: [create]
# kubectl gres finds the operator's namespace in the fail-closed policy's binding. It also reads nodes and
# their devices, and a summary of pods that leaves out their names.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicybindings]
  resourceNames: [{{ include "gres.name" $ }}-fence]
  verbs: [get]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, deviceclasses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ range $part := until 8 }}{{ if $part }}, {{ end }}gres-summary-{{ $part }}{{ end }}]
  verbs: [get]
{{- end }}
{{- /* Kubernetes adds these to its own roles, which are bound in single namespaces. */}}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gres.name" $ }}-aggregate-to-{{ $role }}
  labels:
    {{- include "gres.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- apiGroups: [gres.dev]
  resources: [gpubookings]
  verbs: {{ toJson $verbs }}
{{- end }}
