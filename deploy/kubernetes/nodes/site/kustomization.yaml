apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base/node]
namePrefix: site-
labels:
  - pairs: {app.kubernetes.io/instance: site}
    includeSelectors: true
