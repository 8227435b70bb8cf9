# One node of any role, whose aggregator is elsewhere.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources:
  - ../../base/namespace
  - ../../nodes/site
