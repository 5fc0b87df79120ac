{{- if .Values.certificates.certManager }}
{{- $name := include "gres.name" . }}
{{- range $suffix, $issuer := dict "-root" (dict "selfSigned" dict) "" (dict "ca" (dict "secretName" (print $name "-ca"))) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}{{ $suffix }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gres.labels" $ | nindent 4 }}
spec: {{ toJson $issuer }}
{{- end }}
---
# The CA keeps its key, so that what it signed stays trusted when it is renewed.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gres.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "gres.metadata" . }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: {{ $name }}}
{{- end }}
