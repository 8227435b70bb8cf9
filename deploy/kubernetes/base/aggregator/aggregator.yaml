apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: aggregator
spec:
  replicas: 1  # a run folder has one aggregator
  serviceName: aggregator-metrics
  # The default policy never replaces a pod that is failing, even when its settings are mended.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: fedtaste-aggregator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedtaste-aggregator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # The default policy would open the run's secrets/ to the group at every restart.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: fedtaste-aggregator:0.1.0
          command: [fedtaste-aggregator, serve]
          args:
            - --listen=0.0.0.0:7878
            - --metrics-listen=0.0.0.0:7879
            - --health-listen=0.0.0.0:7880
            - --no-local-join
            # Ten years. A pod that exits is restarted, so a complete run stays up instead: it
            # keeps its metrics, hands the model to late nodes, and lets you copy the results.
            - --linger-s=315360000
          envFrom:
            - configMapRef: {name: settings}
          env:
            # A variable, so that invite, revoke and status find the run under `kubectl exec`.
            - {name: FEDTASTE_STATE, value: /var/lib/fedtaste/run}
            - {name: HOME, value: /tmp}
          ports:
            - {name: grpc, containerPort: 7878}
            - {name: metrics, containerPort: 7879}
            - {name: health, containerPort: 7880}
          startupProbe:
            grpc: {port: 7880}
            periodSeconds: 2
            failureThreshold: 150
          # Both are patient: no probe is answered while a round is being aggregated, and a pod
          # that is not ready cannot be reached by nodes that reconnect.
          readinessProbe:
            grpc: {port: 7880}
            timeoutSeconds: 10
            failureThreshold: 12
          livenessProbe:
            grpc: {port: 7880}
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 20
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fedtaste}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, because new invitations pass through it.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 512Mi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
