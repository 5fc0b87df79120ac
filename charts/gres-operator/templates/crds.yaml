# Generated from src/api by `UPDATE=1 cargo test --test generated`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: grespolicies.gres.dev
spec:
  group: gres.dev
  names:
    categories:
    - gres
    kind: GresPolicy
    plural: grespolicies
    shortNames:
    - grespol
    singular: grespolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.precedence
      name: Precedence
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Slurm's partition, QOS and gres.conf: minimums, defaults, headroom, weights, exclusive nodes, limits and budgets."
        properties:
          spec:
            description: "Rules about nodes, about pods, or both. With both it is a partition: its pods run only on its nodes."
            properties:
              nodes:
                description: Rules about nodes, which bind every governed pod.
                nullable: true
                properties:
                  gres:
                    description: Names for extended resources. A name and its flags hold on all nodes.
                    items:
                      description: A generic resource (GRES).
                      properties:
                        count:
                          description: >-
                            Advertise this many on each selected node. Leave it out if something else
                            advertises it.
                          maxLength: 64
                          nullable: true
                          x-kubernetes-int-or-string: true
                        flags:
                          description: |-
                            Explicit: an exclusive pod gets and pays for only what it asks. NoConsume: the node must
                            have it, but it is never used up or billed.
                          items:
                            maxLength: 32
                            type: string
                          maxItems: 4
                          type: array
                        name:
                          description: What pods, reservations and limits call it.
                          maxLength: 58
                          minLength: 1
                          type: string
                        resource:
                          description: The extended resource, such as example.com/widget.
                          maxLength: 317
                          minLength: 1
                          type: string
                        typeLabel:
                          description: The node label whose value is its type, for NAME:TYPE.
                          maxLength: 317
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - name
                      - resource
                      type: object
                    maxItems: 32
                    type: array
                  headroom:
                    description: What pods without a GPU, together, never take of a node that has GPUs.
                    nullable: true
                    properties:
                      perGpu:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "For each installed GPU, such as {cpu: 4, memory: 32Gi}."
                        maxProperties: 16
                        type: object
                      perNode:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "For each node, as an amount or a percentage, such as {memory: 75%}."
                        maxProperties: 16
                        type: object
                    type: object
                  selector:
                    description: Nodes with these labels. The default is all.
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
                  weight:
                    description: >-
                      Of the nodes that a pod fits on, those with the lowest weight go first. The
                      default is 1.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              pods:
                description: Which pods the policy selects, and the rules for them.
                nullable: true
                properties:
                  billingWeights:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: |-
                      Makes the TRES billing: the sum of each weight times what a pod holds. Memory is per GiB.
                      The default is {cpu: 1}.
                    maxProperties: 16
                    type: object
                  defaults:
                    description: What a pod gets if it leaves it out.
                    nullable: true
                    properties:
                      cpuPerGpu:
                        description: The CPU request for each GPU, for a container that has GPUs and no CPU request.
                        x-kubernetes-preserve-unknown-fields: true
                      memoryPerGpu:
                        description: The same for memory.
                        x-kubernetes-preserve-unknown-fields: true
                      time:
                        description: The time limit. It skips the pods of ReplicaSets, StatefulSets and DaemonSets.
                        maxLength: 64
                        nullable: true
                        x-kubernetes-int-or-string: true
                    type: object
                  exclusive:
                    description: Each pod gets a node to itself.
                    nullable: true
                    type: boolean
                  limits:
                    description: Caps and budgets. With this or billingWeights, usage is recorded.
                    nullable: true
                    properties:
                      extra:
                        description: Top-ups. Each raises the budget, in every period, until it expires.
                        items:
                          description: A top-up.
                          properties:
                            expires:
                              description: The last date on which it counts. By default it never expires.
                              maxLength: 64
                              nullable: true
                              type: string
                            namespace:
                              description: Only pods of this namespace may use it. The default is all.
                              maxLength: 80
                              nullable: true
                              type: string
                            tresMins:
                              additionalProperties:
                                x-kubernetes-preserve-unknown-fields: true
                              description: TRES-minutes, of TRES that grpTresMins names.
                              maxProperties: 16
                              type: object
                          required:
                          - tresMins
                          type: object
                        maxItems: 5000
                        type: array
                      grpTres:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that a pool's pods hold at once.
                        maxProperties: 16
                        type: object
                      grpTresMins:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: A pool's budget in TRES-minutes, for each period or for all time.
                        maxProperties: 16
                        type: object
                      maxTresPerPod:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that one pod holds.
                        maxProperties: 16
                        type: object
                      maxWall:
                        description: The longest time limit, and that of a pod that has none.
                        maxLength: 64
                        nullable: true
                        x-kubernetes-int-or-string: true
                      per:
                        description: >-
                          Policy (the default) makes one pool of all the pods. Namespace makes a pool of
                          each.
                        maxLength: 32
                        nullable: true
                        type: string
                      periodStart:
                        description: >-
                          A date on which a period starts. By default periods are the calendar's, with
                          weeks from Sunday.
                        maxLength: 64
                        nullable: true
                        type: string
                      resetPeriod:
                        description: Daily, Weekly, Monthly, Quarterly or Yearly. By default usage is never reset.
                        maxLength: 32
                        nullable: true
                        type: string
                      timeZone:
                        description: The IANA zone of the periods and of expires. The default is UTC.
                        maxLength: 64
                        nullable: true
                        type: string
                      whenSpent:
                        description: |-
                          What becomes of running pods without a time limit when the budget is spent: Evict or
                          LetFinish. Required with grpTresMins.
                        maxLength: 32
                        nullable: true
                        type: string
                    type: object
                  minimum:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: "The least that each pod takes, such as {gpu: 1}."
                    maxProperties: 16
                    type: object
                  namespaceSelector:
                    description: Pods in namespaces with these labels. {} is every governed namespace.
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
                  namespaces:
                    description: Pods in these namespaces.
                    items:
                      maxLength: 80
                      type: string
                    maxItems: 5000
                    minItems: 1
                    nullable: true
                    type: array
                  optIn:
                    description: Only pods that name this policy in gres.dev/partition.
                    nullable: true
                    type: boolean
                  preemptible:
                    description: New pods may borrow reserved GPUs, and are evicted when those are needed.
                    nullable: true
                    type: boolean
                  protected:
                    description: The pods are never victims of a reservation with the flag Preempt.
                    nullable: true
                    type: boolean
                  selector:
                    description: Pods with these labels.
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
                  whenBelowMinimum:
                    description: Add (the default) raises a pod's requests to the minimum. Deny refuses the pod.
                    maxLength: 32
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "say which pods with namespaces, namespaceSelector, selector or optIn; namespaceSelector: {} is every governed namespace"
                  rule: >-
                    has(self.namespaces) || has(self.namespaceSelector) || has(self.selector) ||
                    (has(self.optIn) && self.optIn)
              precedence:
                description: |-
                  Every matching limit and headroom applies. Defaults, weight and count come from the policy
                  with the highest precedence, and among equals from the first by name. The default is 0.
                format: int32
                nullable: true
                type: integer
            type: object
            x-kubernetes-validations:
            - message: give nodes, pods or both
              rule: has(self.nodes) || has(self.pods)
          status:
            description: "What the operator makes of the policy. Usage is only shown here: the ledger stores it."
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready is false when a selector matches nothing, a GRES is on no node, or the
                  ledger cannot be used.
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
              nextReset:
                description: When usage is next reset.
                format: date-time
                nullable: true
                type: string
              usage:
                description: This period's usage by namespace. Of more than 1,000, those that used the most.
                items:
                  description: What one namespace has used.
                  properties:
                    namespace:
                      description: The namespace.
                      type: string
                    running:
                      additionalProperties:
                        type: string
                      default: {}
                      description: What its pods hold now.
                      type: object
                    tresMins:
                      additionalProperties:
                        type: string
                      default: {}
                      description: TRES-minutes so far.
                      type: object
                  required:
                  - namespace
                  type: object
                maxItems: 1000
                type: array
            type: object
        required:
        - spec
        title: GresPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tieredresources.gres.dev
spec:
  group: gres.dev
  names:
    categories:
    - gres
    kind: TieredResource
    plural: tieredresources
    shortNames:
    - tiered
    singular: tieredresource
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Tiers
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One name for several resources, best first. A pod asks for gres.dev/NAME and
          gets the best tier with room.
        properties:
          spec:
            description: The tiers, and when one is chosen.
            properties:
              mountPath:
                description: Where a pod finds the volume that it gets on a tier with a storageClassName.
                maxLength: 1024
                nullable: true
                type: string
              pick:
                description: |-
                  AtCreation, the default, rewrites the pod's request as it is made. AtPlacement chooses when
                  the pod gets its node; it is for counters and for tiers that share one resource.
                maxLength: 32
                nullable: true
                type: string
              tiers:
                description: The tiers, best first.
                items:
                  description: One tier.
                  properties:
                    name:
                      description: What the pod is told that it got.
                      maxLength: 63
                      minLength: 1
                      type: string
                    nodeSelector:
                      description: Only nodes with these labels have this tier.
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
                    resource:
                      description: The extended resource that nodes advertise for it, such as example.com/tmp1.
                      maxLength: 317
                      minLength: 1
                      type: string
                    storageClassName:
                      description: A pod on this tier gets an ephemeral volume of this class at mountPath.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  - resource
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each tier needs a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              unit:
                description: That volume's size is the amount times this. The default is 1Gi.
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
            required:
            - tiers
            type: object
          status:
            description: How full the tiers are.
            nullable: true
            properties:
              conditions:
                description: Ready is false when no node has one of the tiers.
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
              tiers:
                description: Each tier, summed over the nodes that have it.
                items:
                  description: The size and use of one tier.
                  properties:
                    capacity:
                      description: What nodes advertise.
                      type: string
                    name:
                      description: The tier's name.
                      type: string
                    used:
                      description: What the pods on them hold.
                      type: string
                  required:
                  - capacity
                  - name
                  - used
                  type: object
                maxItems: 16
                type: array
            type: object
        required:
        - spec
        title: TieredResource
        type: object
    served: true
    storage: true
    subresources:
      status: {}
