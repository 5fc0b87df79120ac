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
    - jsonPath: .spec.pods.minimum
      name: Minimum
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Why
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Rules for the pods that it selects, such as a minimum of one GPU for each.
        properties:
          spec:
            description: The rules of one policy.
            properties:
              pods:
                description: Which pods the policy selects, and the rules for them.
                properties:
                  minimum:
                    additionalProperties:
                      maxLength: 64
                      x-kubernetes-int-or-string: true
                    description: "The least that each pod takes, such as {gpu: 1}."
                    maxProperties: 16
                    nullable: true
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
                - message: "say which pods with namespaces, namespaceSelector or selector; namespaceSelector: {} is every governed namespace"
                  rule: has(self.namespaces) || has(self.namespaceSelector) || has(self.selector)
            required:
            - pods
            type: object
          status:
            description: What the operator makes of the policy.
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready is false when the policy names a GRES that no node has, or selects no
                  namespace.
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
            type: object
        required:
        - spec
        title: GresPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
