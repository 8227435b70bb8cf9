apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: image-student-
labels:
  - pairs: {app.kubernetes.io/instance: image-student}
    includeSelectors: true
