apiVersion: v1
kind: ConfigMap
{{ include "gres.metadata" . }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      qps: {{ .Values.scheduler.qps }}
      burst: {{ .Values.scheduler.burst }}
    leaderElection:
      leaderElect: true
      retryPeriod: 1s
      resourceNamespace: {{ .Release.Namespace }}
      resourceName: {{ include "gres.name" . }}-scheduler
    # A pod that we wake should not have to sit out a long back-off first.
    podMaxBackoffSeconds: 2
    profiles:
    # The extender must see every node that fits, or a sample might miss the reserved ones. The profile "sampling"
    # stops at 100 nodes. It is for pods with DRA GPUs, which are slow to filter, if all nodes suit them alike.
    # The profile "listing" leaves room and host ports to the extender, which so learns the full nodes that would suit a pod.
    {{- range $suffix, $percentage := dict "" 100 "-listing" 100 "-sampling" 1 }}
    - schedulerName: {{ $.Values.scheduler.name }}{{ $suffix }}
      percentageOfNodesToScore: {{ $percentage }}
      plugins:
        # Neighbours, ports and room are checked last, so a node that fails for those suits the pod in every other way.
        filter:
          enabled:
          {{- range list "NodeUnschedulable" "NodeName" "TaintToleration" "NodeAffinity" "VolumeRestrictions" "NodeVolumeLimits" "VolumeBinding" "VolumeZone" "PodTopologySpread" "InterPodAffinity" }}
          - name: {{ . }}
          {{- end }}
          {{- if eq $suffix "-listing" }}
          disabled:
          - name: NodePorts
          - name: NodeResourcesFit
          {{- end }}
        # The operator chooses all victims.
        postFilter:
          disabled:
          - name: DefaultPreemption
    {{- end }}
    extenders:
    - urlPrefix: http://127.0.0.1:{{ .Values.ports.extender }}
      filterVerb: filter
      nodeCacheCapable: true
      # A call that hangs blocks the whole queue.
      httpTimeout: 4s
