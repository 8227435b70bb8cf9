# The retrieval overlay without GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fedtaste
resources: [../retrieval]
components: [../../components/cpu]
