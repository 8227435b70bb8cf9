# Nodes without GPUs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Job}
    patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: any}
      spec:
        template:
          spec:
            tolerations: null
            containers:
              - name: node
                env:
                  - {name: FEDTASTE_DEVICE, value: cpu}
                resources:
                  limits: {nvidia.com/gpu: null}
