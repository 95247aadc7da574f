# Two replicas on Postgres, with TLS from cert-manager, public keys for the clouds, and Prometheus Operator.
database:
  existingSecret: brevet-database
seal:
  existingSecret: brevet-seal
tls:
  source: certManager
  issuerRef: {kind: ClusterIssuer, name: company}
ingress: {enabled: true, className: internal, tlsSecret: sts-example-com}
publicIngress: {enabled: true, className: public, tlsSecret: sts-example-com}
monitoring:
  serviceMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
config:
  issuer: https://sts.example.com
  trust:
    - {name: corp, issuer: https://idp.example.com, audiences: [brevet]}
  rules:
    - {name: teams, trust: corp, targets: ["*/deployer"], when: target.namespace in claims.groups}
    - {name: admins, trust: corp, targets: [brevet/admin], when: '"platform" in claims.groups'}
  clusters:
    - {name: karmada, accepts: ["*/deployer"], authorizes: true}
    - {name: member1}
  tests:
    - {trust: corp, claims: {sub: ci, groups: [team-a]}, target: team-a/deployer, expect: teams}
    - {trust: corp, claims: {sub: ci, groups: [team-a]}, target: team-b/deployer, expect: deny}
