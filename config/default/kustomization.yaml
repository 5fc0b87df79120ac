# The chart with its default values. In an overlay, name your image and your cluster's version.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- install.yaml
