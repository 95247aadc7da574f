# The gate alone, in a member cluster whose apiserver takes no flags.
server:
  enabled: false
client:
  url: https://sts.example.com
  ca: {existingConfigMap: brevet-ca}
gate:
  enabled: true
  cluster: member1
  tls: {existingSecret: brevet-gate-tls}
  service: {type: LoadBalancer}
