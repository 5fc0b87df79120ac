apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: usage
spec:
  pods:
    namespaces: [charged]
    limits: {per: Namespace}
