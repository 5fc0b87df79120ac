# Generated from src/api by `UPDATE=1 cargo test --test generated`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
