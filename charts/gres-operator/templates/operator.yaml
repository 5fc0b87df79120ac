apiVersion: apps/v1
kind: Deployment
{{ include "gres.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "gres.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gres.labels" . | nindent 8 }}
      annotations:
        checksum/scheduler: {{ include (print .Template.BasePath "/scheduler.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ include "gres.name" . }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ required "image.repository is required: name an image of gres-operator" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
        args:
        - --name={{ include "gres.name" . }}
        - --namespace={{ .Release.Namespace }}
        - --webhook-port={{ .Values.ports.webhook }}
        - --extender-port={{ .Values.ports.extender }}
        - --scheduler-name={{ .Values.scheduler.name }}
        - --max-grace-period={{ .Values.maxGracePeriod }}
        {{- range .Values.adoptSchedulers }}
        - --adopt-scheduler={{ . }}
        {{- end }}
        {{- range .Values.exemptNamespaces }}
        - --exempt-namespace={{ . }}
        {{- end }}
        env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        ports:
        - {name: webhook, containerPort: {{ .Values.ports.webhook }}}
        readinessProbe:
          httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
          periodSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        securityContext: &confined
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      - name: scheduler
        image: {{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default (regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version) }}
        command: [kube-scheduler]
        args:
        - --config=/etc/gres-scheduler/config.yaml
        - --secure-port=0
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        securityContext: *confined
        volumeMounts:
        - {name: scheduler, mountPath: /etc/gres-scheduler, readOnly: true}
      volumes:
      - name: scheduler
        configMap: {name: {{ include "gres.name" . }}}
---
apiVersion: v1
kind: Service
{{ include "gres.metadata" . }}
spec:
  selector: {{- include "gres.selector" . | nindent 4 }}
  ports:
  - {name: webhook, port: {{ .Values.ports.service }}, targetPort: webhook}
