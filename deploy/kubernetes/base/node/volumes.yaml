apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
# The activation cache (--cache-gb, 20 by default), the backbone's weights and the model.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: work
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 30Gi}
---
# Never applied: it is here so that the node's name prefix reaches the Job's reference to it.
apiVersion: v1
kind: Secret
metadata:
  name: invitation
  annotations:
    config.kubernetes.io/local-config: "true"
