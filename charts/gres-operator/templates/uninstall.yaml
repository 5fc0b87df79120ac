# The Job stays afterwards, as its log lists the pods that were left waiting.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "gres.name" . }}-uninstall
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 604800
  template:
    spec:
      {{- include "gres.podSettings" . | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: uninstall
        {{- include "gres.container" . | nindent 8 }}
        args: [uninstall, --name={{ include "gres.name" . }}, --scheduler-name={{ .Values.scheduler.name }}]
        resources: {{- toYaml .Values.resources | nindent 10 }}
