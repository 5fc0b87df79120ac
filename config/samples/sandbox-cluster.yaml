# Simulated nodes and some namespaces, for gres-sandbox. Do not apply this to a real cluster.
apiVersion: v1
kind: Node
metadata:
  name: a100-1
  labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a100-2
  labels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gtx-1
  labels: {nvidia.com/gpu.product: NVIDIA-GeForce-GTX-1080-Ti}
status:
  allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 2, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gtx-2
  labels: {nvidia.com/gpu.product: NVIDIA-GeForce-GTX-1080-Ti}
status:
  allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 2, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gtx-3
  labels: {nvidia.com/gpu.product: NVIDIA-GeForce-GTX-1080-Ti}
status:
  allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 2, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gtx-4
  labels: {nvidia.com/gpu.product: NVIDIA-GeForce-GTX-1080-Ti}
status:
  allocatable: {cpu: 16, memory: 64Gi, nvidia.com/gpu: 2, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-1
  labels: {nvidia.com/gpu.product: NVIDIA-L4}
status:
  allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: t4-1
  labels: {nvidia.com/gpu.product: Tesla-T4}
status:
  allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: scratch-1
status:
  allocatable: {cpu: 64, memory: 256Gi, example.com/tmp1: 700, example.com/tmp2: 2000, example.com/tmp3: 10000, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: widget-1
  labels: {nvidia.com/gpu.product: Tesla-P100, pool: whole}
status:
  allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: widget-2
  labels: {nvidia.com/gpu.product: Tesla-P100, pool: whole}
status:
  allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: mixed-cpu
  labels: {pool: mixed}
status:
  allocatable: {cpu: 32, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: mixed-gpu
  labels: {nvidia.com/gpu.product: Tesla-V100, pool: mixed, accelerated: "true"}
status:
  allocatable: {cpu: 32, memory: 192Gi, nvidia.com/gpu: 4, pods: 110}
---
{apiVersion: v1, kind: Namespace, metadata: {name: physics}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: biology}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: chemistry}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: geology}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: students}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: course}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: web}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: astronomy}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: engineering}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: genomics}}
