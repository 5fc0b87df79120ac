# A class that meets every week at the same local hour. Set startTime to its first lesson.
apiVersion: gres.dev/v1alpha1
kind: GpuReservation
metadata:
  name: class
spec:
  startTime: "2030-01-08T09:00:00+01:00"
  duration: 90m
  repeat: Weekly
  timeZone: Europe/Prague
  tres: {"gpu:l4": 4}
  # Pods with no time limit may use the GPUs until a day before each lesson.
  holdBefore: 1d
  access:
    namespaces: [course]
