# Each selected namespace has 10 GPU-minutes a month. A real allocation would be nearer 120000.
apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: allocation
spec:
  pods:
    namespaces: [astronomy]
    # Nobody runs for free.
    minimum: {gpu: 1}
    limits:
      per: Namespace
      grpTresMins: {gpu: 10}
      resetPeriod: Monthly
      whenSpent: Evict
