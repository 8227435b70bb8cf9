# A Job, so that a node that has its model (exit code 0) is never started again.
apiVersion: batch/v1
kind: Job
metadata:
  name: node
spec:
  backoffLimit: 20
  podReplacementPolicy: Failed  # two pods with one invitation would push each other out
  podFailurePolicy:
    rules:
      - action: Ignore  # an eviction is not the node's failure
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fedtaste-node}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: node
          image: fedtaste-node:0.1.0
          command: [fedtaste-node, join]
          args:
            - --invite=/etc/fedtaste/invitation
            - --data=/data/site
            - --out=/var/lib/fedtaste/model
          env:
            - {name: FEDTASTE_DEVICE, value: cuda}
            - {name: FEDTASTE_CONNECT_S, value: "3600"}
            - {name: FEDTASTE_LOG_FORMAT, value: json}
            # The activation cache and the backbone's weights.
            - {name: XDG_CACHE_HOME, value: /var/lib/fedtaste/cache}
            - {name: HOME, value: /tmp}
            # Torch would otherwise start a thread for each of the machine's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: invitation, mountPath: /etc/fedtaste, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: work, mountPath: /var/lib/fedtaste}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The pod waits until this Secret exists.
        - name: invitation
          secret: {secretName: invitation, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: data}
        - name: work
          persistentVolumeClaim: {claimName: work}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: node
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fedtaste-node}
  policyTypes: [Egress]
  egress:
    - ports:
        - port: 7878  # the aggregator, in this cluster or elsewhere
        - port: 443  # the backbone's weights, once
