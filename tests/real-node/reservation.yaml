# Five of the node's eight GPUs.
apiVersion: gres.dev/v1alpha1
kind: GpuReservation
metadata:
  name: deadline
spec:
  duration: 2h
  tres: {gpu: 5}
  access:
    namespaces: [owners]
