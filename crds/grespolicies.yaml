# Generated from src/api by `UPDATE=1 cargo test --test generated`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
