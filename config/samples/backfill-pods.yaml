# With a time limit, a pod may use reserved GPUs if it will be gone before they are needed.
apiVersion: v1
kind: Pod
metadata:
  name: short
  namespace: chemistry
  annotations:
    gres.dev/gres: gpu:l4:1
    gres.dev/time: 50m
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: busybox, command: [sleep, "600"]}
---
# This one needs a longer gap.
apiVersion: v1
kind: Pod
metadata:
  name: long
  namespace: chemistry
  annotations:
    gres.dev/gres: gpu:l4:1
    gres.dev/time: 70m
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: busybox, command: [sleep, "600"]}
---
# With no limit, it waits for GPUs that nobody has booked.
apiVersion: v1
kind: Pod
metadata:
  name: unlimited
  namespace: chemistry
  annotations:
    gres.dev/gres: gpu:l4:1
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: busybox, command: [sleep, "600"]}
---
# A preemptible pod needs no limit. It is evicted when the GPUs are needed.
apiVersion: v1
kind: Pod
metadata:
  name: preemptible
  namespace: chemistry
  annotations:
    gres.dev/gres: gpu:l4:1
    gres.dev/preemptible: "true"
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: busybox, command: [sleep, "600"]}
