# Scale it to 1 to copy the data in or the model out: `kubectl cp` needs a running pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: transfer
spec:
  replicas: 0
  serviceName: transfer
  selector:
    matchLabels: {app.kubernetes.io/name: fedtaste-transfer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedtaste-transfer}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Beside the node's pod, if there is one, since the volumes attach to one machine at a time.
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: fedtaste-node}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: transfer
          image: fedtaste-node:0.1.0
          command: [sleep, infinity]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: work, mountPath: /var/lib/fedtaste}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data}
        - name: work
          persistentVolumeClaim: {claimName: work}
