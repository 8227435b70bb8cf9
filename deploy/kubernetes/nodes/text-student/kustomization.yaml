apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: text-student-
labels:
  - pairs: {app.kubernetes.io/instance: text-student}
    includeSelectors: true
