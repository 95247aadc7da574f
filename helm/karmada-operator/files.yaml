# The files that karmada.yaml mounts. They go into the host cluster, and none is secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: brevet-verifier
  namespace: karmada-system
data:
  # The issuer, the trusts' names and this cluster's entry must agree with the full servers' config.
  brevet.yaml: |
    issuer: https://sts.example.com
    listen: 127.0.0.1:8443
    opsListen: 0.0.0.0:9090
    # Both containers get SIGTERM at once, and the apiserver needs answers while it drains.
    shutdownDelay: 20s
    trust:
      - {name: corp, issuer: https://idp.example.com, audiences: [brevet]}
    clusters:
      - {name: karmada, accepts: ["*/deployer"], authorizes: true}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: brevet-webhooks
  namespace: karmada-system
data:
  # If the issuer has a path, it goes before /clusters.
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
