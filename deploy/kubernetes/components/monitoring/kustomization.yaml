# Prometheus and Grafana for the aggregator, reached with `kubectl port-forward` alone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../../prometheus
  - ../../../grafana
  - prometheus.yaml
  - grafana.yaml
configMapGenerator:
  - name: prometheus
    behavior: merge
    files: [targets.yml]
  - name: grafana-datasources
    files: [datasources.yml]
  - name: grafana-providers
    files: [providers.yml]
