# Every pod in the students' namespace takes at least one GPU.
apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: students
spec:
  pods:
    namespaces: [students]
    minimum: {gpu: 1}
