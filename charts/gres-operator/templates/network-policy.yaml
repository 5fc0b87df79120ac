{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gres.metadata" . }}
spec:
  podSelector:
    matchLabels: {{- include "gres.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: health}]
  - ports: [{port: webhook}]
    {{- with .Values.networkPolicy.apiServers }}
    from:
    - podSelector:
        matchLabels: {{- include "gres.selector" $ | nindent 10 }}
    {{- range . }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
    {{- end }}
{{- end }}
