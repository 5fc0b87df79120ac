# One node with four GPUs, from now.
apiVersion: gres.dev/v1alpha1
kind: GpuReservation
metadata:
  name: deadline
spec:
  duration: 2h
  tres: {"gpu:a100": 4}
  access:
    namespaces: [physics]
---
# Four nodes with one GPU each, and four cores beside each GPU.
apiVersion: gres.dev/v1alpha1
kind: GpuReservation
metadata:
  name: workshop
spec:
  duration: 1-00:00:00
  tresPerNode: {"gpu:gtx": 1, cpu: 4}
  nodeCount: 4
  access:
    namespaces: [physics]
