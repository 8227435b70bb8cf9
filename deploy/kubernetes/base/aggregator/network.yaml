apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  selector: {app.kubernetes.io/name: fedtaste-aggregator}
  ports:
    - {name: grpc, port: 7878, targetPort: grpc}
---
# Apart, so that publishing the first Service never publishes the metrics.
apiVersion: v1
kind: Service
metadata:
  name: aggregator-metrics
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: fedtaste-aggregator}
  ports:
    - {name: metrics, port: 7879, targetPort: metrics}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aggregator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fedtaste-aggregator}
  policyTypes: [Ingress]
  ingress:
    # From anywhere: TLS and the invitations guard this port.
    - ports:
        - port: 7878
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports:
        - port: 7879
