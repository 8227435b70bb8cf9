apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: owner-b-
labels:
  - pairs: {app.kubernetes.io/instance: owner-b}
    includeSelectors: true
