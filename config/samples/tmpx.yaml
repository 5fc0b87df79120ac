# A pod asks with the annotation "gres.dev/gres: TmpX:190", or the limit "gres.dev/tmpx: 190".
apiVersion: gres.dev/v1alpha1
kind: TieredResource
metadata:
  name: tmpx
spec:
  tiers:
  - {name: tmp1, resource: example.com/tmp1}
  - {name: tmp2, resource: example.com/tmp2}
  - {name: tmp3, resource: example.com/tmp3}
