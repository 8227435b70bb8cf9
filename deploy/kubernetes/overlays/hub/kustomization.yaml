# A monitored aggregator alone, for sites that dial in from outside the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources:
  - ../../base/namespace
  - ../../base/aggregator
components:
  - ../../components/public
  - ../../components/monitoring
