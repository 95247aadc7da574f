# The files that karmada.yaml mounts. They go into the host cluster, and none is secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: brevet-webhooks
  namespace: karmada-system
data:
  tokenreview.kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters: [{name: brevet, cluster: {server: "http://127.0.0.1:8443/clusters/karmada/tokenreview"}}]
    users: [{name: apiserver, user: {}}]
    contexts: [{name: brevet, context: {cluster: brevet, user: apiserver}}]
    current-context: brevet
  subjectaccessreview.kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters: [{name: brevet, cluster: {server: "http://127.0.0.1:8443/clusters/karmada/subjectaccessreview"}}]
    users: [{name: apiserver, user: {}}]
    contexts: [{name: brevet, context: {cluster: brevet, user: apiserver}}]
    current-context: brevet
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: brevet-kms
  namespace: karmada-system
data:
  # Or any other back end in docs/kms.md.
  kms.yaml: |
    seal: {file: /etc/brevet-kms-key/seal.key}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: brevet-encryption
  namespace: karmada-system
data:
  encryption.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: EncryptionConfiguration
    resources:
      - resources: [secrets]
        providers:
          - kms: {apiVersion: v2, name: brevet, endpoint: "unix:///run/brevet-kms/kms.sock", timeout: 3s}
          - identity: {}   # reads what is not encrypted yet
