apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: teacher-
labels:
  - pairs: {app.kubernetes.io/instance: teacher}
    includeSelectors: true
