# A follower alone, on each control-plane node of a kubeadm cluster. docs/followers.md is the manual.
server:
  enabled: false
client:
  url: https://sts.example.com
  ca: {existingConfigMap: brevet-ca}
follower:
  enabled: true
  cluster: member1
  tlsSecret: brevet-follower-tls
  caller: {tokenSecret: brevet-follower}
