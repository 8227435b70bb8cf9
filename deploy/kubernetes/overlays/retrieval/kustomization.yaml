# An aggregator, a teacher and two students, on GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources:
  - ../../base/namespace
  - ../../base/aggregator
  - ../../nodes/teacher
  - ../../nodes/image-student
  - ../../nodes/text-student
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - FEDTASTE_METHOD=fedtaste
      - FEDTASTE_MIN_NODES=3
