# An aggregator and two owners of parts of a graph, on GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources:
  - ../../base/namespace
  - ../../base/aggregator
  - ../../nodes/owner-a
  - ../../nodes/owner-b
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - FEDTASTE_METHOD=fedsage-plus
      - FEDTASTE_MIN_NODES=2
