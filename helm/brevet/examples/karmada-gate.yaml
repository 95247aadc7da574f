# The gate alone, in the host cluster, in front of one Karmada instance. Its agents connect here: see docs/guard.md.
# In the server's config, that cluster has `authorizes: true`, `agents: true` and `agentsViaGate: true`.
server:
  enabled: false
client:
  url: https://sts.example.com
  ca: {existingConfigMap: brevet-ca}
gate:
  enabled: true
  cluster: karmada
  tls: {existingSecret: brevet-gate-tls}
  service: {type: LoadBalancer}
  # For karmada-apiserver, as the account in the gate-rbac.yaml that `brevet setup` writes. Never with a Brevet token.
  kubeconfig: {existingSecret: brevet-gate-kubeconfig}
