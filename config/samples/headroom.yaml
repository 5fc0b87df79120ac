# CPU pods may backfill the GPU nodes, but they go there last and leave 32Gi for each GPU.
apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: gpu-nodes
spec:
  nodes:
    selector: {matchLabels: {accelerated: "true"}}
    weight: 100
    headroom:
      perGpu: {memory: 32Gi}
---
# A partition: the pods of genomics run only on these nodes.
apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: genomics
spec:
  nodes:
    selector: {matchLabels: {pool: mixed}}
  pods:
    namespaces: [genomics]
    defaults: {memoryPerGpu: 32Gi}
