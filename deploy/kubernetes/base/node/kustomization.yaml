# One node. Its role comes from its invitation, so nodes differ only in their names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - node.yaml
  - volumes.yaml
  - transfer.yaml
