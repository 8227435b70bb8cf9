# The retrieval overlay with Prometheus and Grafana.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources: [../retrieval]
components: [../../components/monitoring]
