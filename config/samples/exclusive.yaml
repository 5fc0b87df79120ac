# Each pod of the engineers gets a whole node, but widgets only if it asks for them.
apiVersion: gres.dev/v1alpha1
kind: GresPolicy
metadata:
  name: whole-nodes
spec:
  nodes:
    selector: {matchLabels: {pool: whole}}
    gres:
    - {name: widget, resource: example.com/widget, count: 10, flags: [Explicit]}
  pods:
    namespaces: [engineering]
    exclusive: true
