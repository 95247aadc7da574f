# The projector alone, in the host cluster, keeping the member Secrets of one Karmada instance filled.
server:
  enabled: false
client:
  url: https://sts.example.com
  ca: {existingConfigMap: brevet-ca}
projector:
  enabled: true
  replicas: 2
  namespaces: [karmada-cluster]
  # With a client certificate or a service-account token in it, never a Brevet token.
  kubeconfig: {existingSecret: brevet-projector-kubeconfig}
