# Generated from src/api by `UPDATE=1 cargo test --test generated`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpureservations.gres.dev
spec:
  group: gres.dev
  names:
    categories:
    - gres
    kind: GpuReservation
    plural: gpureservations
    shortNames:
    - gpures
    - resv
    singular: gpureservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.startTime
      name: Start
      type: string
    - jsonPath: .status.endTime
      name: End
      type: string
    - jsonPath: .status.totalTres
      name: TRES
      type: string
    - jsonPath: .status.nodeList
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Why
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps GPUs, with CPUs and memory to match, for some users for some time. Pods
          use it by naming it in gres.dev/reservation.
        properties:
          spec:
            description: What to reserve, when, and for whom.
            properties:
              access:
                description: Whose pods may use it. Required, except with the flag Maint.
                nullable: true
                properties:
                  groups:
                    description: The groups of that user.
                    items:
                      maxLength: 512
                      type: string
                    maxItems: 1000
                    nullable: true
                    type: array
                  namespaces:
                    description: The pod's namespace.
                    items:
                      maxLength: 80
                      type: string
                    maxItems: 5000
                    nullable: true
                    type: array
                  podSelector:
                    description: The pod's labels. Anyone can set a label, so this only narrows one of the lists.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A test of one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              maxLength: 32
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 5000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have exactly these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                  users:
                    description: >-
                      Who submitted the pod, or the Job, CronJob, Deployment or StatefulSet that made
                      it.
                    items:
                      maxLength: 512
                      type: string
                    maxItems: 1000
                    nullable: true
                    type: array
                type: object
              days:
                description: >-
                  The days of a Weekly series, such as [Tue, Thu]. The default is the day of
                  startTime.
                items:
                  maxLength: 16
                  type: string
                maxItems: 7
                type: array
              duration:
                description: "How long it lasts: 90s, 2h30m, 7d, 120 (minutes), 2-00:00:00 or UNLIMITED."
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
              endTime:
                description: >-
                  When it ends, in place of duration. With repeat, the end of the first
                  occurrence.
                maxLength: 64
                nullable: true
                type: string
              features:
                description: |-
                  Only nodes with all these features are chosen. A feature is a label feature.gres.dev/NAME,
                  or a GPU type.
                items:
                  maxLength: 63
                  type: string
                maxItems: 32
                type: array
              flags:
                description: >-
                  Any of IgnoreJobs, Preempt, Flex, Magnetic, Maint, StaticAlloc and
                  NoHoldJobsAfter.
                items:
                  maxLength: 32
                  type: string
                maxItems: 16
                type: array
              holdBefore:
                description: |-
                  Pods with no time limit may take the reserved capacity until so long before the start, and
                  then run on. By default they may never take it.
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
              maxStartDelay:
                description: |-
                  While active, lend idle capacity to preemptible pods whose grace period is at most this.
                  By default nothing is lent.
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
              nodeCount:
                description: >-
                  How many nodes. For tresPerNode and whole nodes, the default is all of nodes,
                  or else 1.
                format: int32
                maximum: 5000.0
                minimum: 1.0
                nullable: true
                type: integer
              nodeSelector:
                description: Only nodes with these labels are chosen.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          maxLength: 32
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 5000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              nodes:
                description: "The nodes to choose from: a hostlist such as gpu[01-08], or ALL."
                maxLength: 262144
                nullable: true
                type: string
              overrun:
                description: How long its pods may outlive it. This time is booked too. The default is 0.
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
              partition:
                description: >-
                  A GresPolicy. Only its nodes are chosen, and its cpuPerGpu and memoryPerGpu
                  size the booking.
                maxLength: 253
                nullable: true
                type: string
              purgeAfterIdle:
                description: End this occurrence when no pod has run in it or waited for it for so long.
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
              repeat:
                description: Hourly, Daily, Weekday, Weekend or Weekly, by the clock of timeZone.
                maxLength: 32
                nullable: true
                type: string
              repeatUntil:
                description: The last date on which an occurrence may start, as in 2027-05-31.
                maxLength: 64
                nullable: true
                type: string
              skip:
                description: Dates on which no occurrence starts.
                items:
                  maxLength: 64
                  type: string
                maxItems: 512
                type: array
              startTime:
                description: |-
                  When it starts, as in 2027-01-04T09:00:00Z. The default is when it is booked. Frozen while
                  the reservation is active.
                maxLength: 64
                nullable: true
                type: string
              timeZone:
                description: |-
                  The IANA zone of repeat, days, repeatUntil and skip. The default is UTC. Only if it is given
                  may startTime and endTime leave out their offset.
                maxLength: 64
                nullable: true
                type: string
              tres:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  A total, such as {"gpu:a100": 4}, booked on as few nodes as possible or on nodeCount nodes.
                  Unless cpu and memory are given, each GPU comes with its share of its node.
                maxProperties: 16
                type: object
              tresPerNode:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: >-
                  The amounts on each of nodeCount nodes. With neither this nor tres, whole nodes
                  are booked.
                maxProperties: 16
                type: object
            type: object
            x-kubernetes-validations:
            - fieldPath: .duration
              message: "give duration or endTime; for no end, write duration: UNLIMITED"
              rule: has(self.duration) || has(self.endTime)
          status:
            description: The booking. The operator rebuilds its holds from this after a restart.
            nullable: true
            properties:
              bookedAt:
                description: When it was first booked.
                format: date-time
                nullable: true
                type: string
              bookedGeneration:
                description: The generation of the spec that is booked.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: >-
                  Booked says whether the spec is booked, and Ready whether all of it is really
                  there.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endTime:
                description: Its end. Absent if it has none.
                format: date-time
                nullable: true
                type: string
              idleSince:
                description: Since when no pod has used it. Only kept with purgeAfterIdle.
                format: date-time
                nullable: true
                type: string
              nodeList:
                description: Those nodes as a hostlist, cut short if it is long.
                nullable: true
                type: string
              nodes:
                description: What is held on each node.
                items:
                  description: The part of a booking on one node.
                  properties:
                    gpuType:
                      description: The node's GPU type when it was booked. A replacement has the same.
                      nullable: true
                      type: string
                    name:
                      description: The node's name.
                      type: string
                    resources:
                      additionalProperties:
                        type: string
                      default: {}
                      description: >-
                        The same by Kubernetes resource name, with the pod slots that are kept for
                        owners.
                      type: object
                    tres:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What is held, by TRES name.
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 5000
                type: array
              phase:
                description: >-
                  Pending holds nothing, Scheduled is booked for later, Active is in use,
                  Completed is over.
                enum:
                - Pending
                - Scheduled
                - Active
                - Completed
                - null
                nullable: true
                type: string
              purgedAt:
                description: When purgeAfterIdle last ended an occurrence.
                format: date-time
                nullable: true
                type: string
              startTime:
                description: The start of the current or next occurrence.
                format: date-time
                nullable: true
                type: string
              totalTres:
                description: What is held on all of them.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: GpuReservation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
