apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: owner-a-
labels:
  - pairs: {app.kubernetes.io/instance: owner-a}
    includeSelectors: true
