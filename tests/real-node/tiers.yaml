apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: scratch
spec:
  nodes:
    gres:
    - {name: fast, resource: example.com/tmp1, count: 700}
    - {name: slow, resource: example.com/tmp2, count: 2000}
---
apiVersion: gres.dev/v1alpha1
kind: TieredResource
metadata:
  name: tmpx
spec:
  pick: AtPlacement
  tiers:
  - {name: tmp1, resource: example.com/tmp1}
  - {name: tmp2, resource: example.com/tmp2}
