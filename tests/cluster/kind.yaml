# A kind cluster for tests/pods. Its kubelet passes on a changed Secret or ConfigMap sooner than the default minute.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    syncFrequency: 5s
