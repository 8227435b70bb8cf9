# Lets the Kubernetes monitoring component use this same dashboard.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: grafana-dashboards
    files: [fedtaste.json]
