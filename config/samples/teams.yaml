# Two teams own 8 B200s each. Preemptible pods and short pods of any namespace may borrow what is idle.
apiVersion: gres.dev/v1alpha1
kind: GpuQuota
metadata:
  name: vision
spec:
  namespaces: [vision]
  guarantee: {"gpu:b200": 8}
---
apiVersion: gres.dev/v1alpha1
kind: GpuQuota
metadata:
  name: speech
spec:
  namespaces: [speech]
  guarantee: {"gpu:b200": 8}
  # The longest that the team waits for what it has lent. This is the default.
  reclaimWithin: 15m
