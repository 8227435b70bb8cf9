# Lets sites outside the cluster dial in. The balancer must pass TCP through, not end TLS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata: {name: aggregator}
      spec: {type: LoadBalancer}
