apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - aggregator.yaml
  - network.yaml
# Any flag of `serve` can be set here as a FEDTASTE_* variable. Overlays merge into it.
configMapGenerator:
  - name: settings
    literals:
      - FEDTASTE_LOG_FORMAT=json
