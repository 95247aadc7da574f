# The chart makes no key and no Secret. Each `existingSecret` names a Secret in the release's namespace.
# examples/ holds whole files of values, and docs/install.md is the manual.

image:
  repository: brevet
  tag: ""                     # default: the chart's appVersion
  digest: ""                  # sha256:…, in place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
clusterDomain: cluster.local
# Pods listen on IPv4 and IPv6, whichever they have. With true, on IPv4 alone.
ipv4Only: false
log:
  level: info
  format: json                # or text

# Brevet's config, as docs/configuration.md has it. The chart sets listen, opsListen, tls, insecureHttp, database,
# redis and shutdownDelay, and passes the rest on. It is stored in a ConfigMap.
config:
  issuer: ""                  # default: the URL of the Service. A change ends every token
  trust: []
  rules: []
  clusters: []
  tests: []

# Files to put beside the config, by name, so that `caFile: corp-ca.crt` finds one. Nothing secret.
files: {}

# More trusts, rules, clusters, members and tests. Each *.yaml here is included, and changes arrive with no restart.
include:
  files: {}                   # by name, as text or as YAML. Other files, such as a member's lab.jwks, go beside them
  configMaps: []              # the names of ConfigMaps in the release's namespace, which must exist
  # With config.karmada: where `brevet join` writes. It need not exist, and the chart never makes it. "" for none.
  membersConfigMap: brevet-members

database:
  existingSecret: ""          # holds postgres://user:password@host/name
  key: url
  sqlite:                     # in place of Postgres, for a trial: one replica, and a gap at each restart
    enabled: false
    size: 1Gi
    storageClass: ""          # default: the cluster's
    existingClaim: ""

redis:                        # optional: shares rate limits between replicas
  existingSecret: ""          # holds redis://… or rediss://…
  key: url

seal:                         # or set config.seal, for a KMS. With SQLite and neither, the key is kept on the volume
  existingSecret: ""          # holds the output of `head -c 32 /dev/urandom | base64`
  key: seal.key

consoleClientSecret:          # optional, with config.console: the secret of the console's client at the IdP
  existingSecret: ""          # mounted as /etc/brevet/console/client-secret, for a login's clientSecretFile
  key: client-secret

tls:
  # secret: from existingSecret. certManager: a Certificate. csr: `brevet cert` in each pod.
  # none: plain HTTP, for when a mesh ends TLS.
  source: secret
  existingSecret: ""          # tls.crt and tls.key; and ca.crt, if this release has a projector or a gate
  issuerRef: {}               # for certManager, such as {kind: ClusterIssuer, name: company}
  signer: brevet.dev/workload # for csr
  lifetime: 24h               # for csr
  dnsNames: []                # for certManager and csr: names besides the Service's and the issuer's

server:
  enabled: true
  replicas: null              # default: 2, or 1 with SQLite
  service:
    type: ClusterIP
    port: 443
    annotations: {}
  # How long a stopping pod goes on serving, so that load balancers move away first.
  shutdownDelaySeconds: 5
  # Pods reload a changed config. With true they are replaced, so that `helm upgrade --wait` fails on a bad one.
  restartOnConfigChange: false
  # Mounts /var/run/secrets/kubernetes.io/serviceaccount, for a trust in this cluster's own issuer.
  mountServiceAccountToken: false
  allowFrom: []               # NetworkPolicy peers that may connect. Default: any, since apiservers are seldom pods
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 256Mi}
  pod: {}                     # overrides `pod` below

# How the projector, the gate and the follower reach Brevet. Default: this release's Service, and the CA of its certificate.
client:
  url: ""
  ca:                         # with url and none of these, the system's CAs
    existingSecret: ""
    existingConfigMap: ""
    key: ca.crt
    system: false             # true: the system's CAs, for a public certificate

projector:
  enabled: false
  replicas: 1
  # It can read every Secret in these namespaces. Default: all of them.
  namespaces: []
  # For the Secrets of another apiserver, such as Karmada's. The chart then grants nothing in this cluster.
  kubeconfig:
    existingSecret: ""
    key: kubeconfig
  jwt:
    # serviceAccount: a token of the pod's own. secret: a JWT that something else keeps fresh.
    # idp: the client-credentials grant.
    source: serviceAccount
    audience: brevet          # for serviceAccount
    # For serviceAccount. It is replaced with a fifth of this left, and no token outlives it.
    expirationSeconds: 7200
    existingSecret: ""        # for secret: the JWT. For idp: the client's secret
    key: token
    issuer: ""                # for idp
    clientId: ""              # for idp
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}
  pod: {}

gate:
  enabled: false
  cluster: ""                 # this cluster's name in Brevet's config
  # For another apiserver, such as Karmada's. The chart then grants nothing in this cluster.
  kubeconfig:
    existingSecret: ""
    key: kubeconfig
  replicas: 2
  grace: 60s
  tls:                        # as `tls` above, without none
    source: secret
    existingSecret: ""
    issuerRef: {}
    signer: brevet.dev/workload
    lifetime: 24h
    dnsNames: []
  caller:                     # what to show Brevet. With any of these the gate follows the feed
    tokenSecret: ""           # its key `token`: one of the cluster's callerTokenFile or followerTokenHashes
    certificateSecret: ""     # its keys tls.crt and tls.key, if the cluster has a callerCaFile
    serviceAccountAudience: "" # or a token of the pod's own for this audience, which policy gives brevet/follow
  userExtras: []              # further extras that callers may impersonate, such as scopes
  service:
    type: ClusterIP
    port: 443
    annotations: {}
  allowFrom: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  pod: {}

# Answers an apiserver's webhooks on its own node, from Brevet's feed. It needs a namespace that allows hostNetwork.
follower:
  enabled: false
  cluster: ""                 # this cluster's name in Brevet's config
  port: 8443                  # both on the node's loopback
  opsPort: 9090
  tlsSecret: ""               # tls.crt and tls.key, for 127.0.0.1
  caller:                     # as for the gate. One is required
    tokenSecret: ""
    certificateSecret: ""
    serviceAccountAudience: ""
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 256Mi}
  pod:
    nodeSelector: {node-role.kubernetes.io/control-plane: ""}
    tolerations: [{operator: Exists}]
    priorityClassName: system-node-critical

approver:
  enabled: false
  replicas: 2
  signer:                     # without a Secret it only approves, for Kubernetes to sign
    name: brevet.dev/workload
    existingSecret: ""        # the CA, as tls.crt and tls.key
  # As docs/certificates.md has them. The chart adds a rule for each of its own pods whose tls.source is csr.
  rules: []
  requesters: []              # RBAC subjects that may run `brevet cert`
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 128Mi}
  pod: {}

# The `brevet cert` container of a pod whose tls.source is csr.
cert:
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 64Mi}

# For every pod. A key in a component's own `pod` replaces the one here.
pod:
  annotations: {}
  labels: {}
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []   # default: over nodes and zones, where there is room
  priorityClassName: ""
  securityContext:                # on OpenShift, set the three ids to null
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  env: []
  volumes: []
  volumeMounts: []
  sidecars: []                    # such as a KMS plugin

rbac:
  create: true

networkPolicy:
  enabled: true
  metricsFrom:                # who may reach health and metrics, besides the node. Default: any pod
    - namespaceSelector: {}
  egress: []                  # if set, all that the pods may reach: list DNS, the database, issuers and the apiserver

# Every route, and the console if config.console is true, for a private network.
ingress:
  enabled: false
  className: ""
  host: ""                    # default: the issuer's
  tlsSecret: ""
  annotations: {}
  nginxRegexPaths: false      # as below, if the issuer has a path

# Discovery and the JWKS and nothing else, on the issuer's host: what a cloud needs to verify tokens.
publicIngress:
  enabled: false
  className: ""
  tlsSecret: ""
  annotations: {}
  # For an ingress-nginx that answers "cannot be used with pathType Exact", and for no other controller.
  nginxRegexPaths: false

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:                  # a ConfigMap for Grafana's sidecar
    enabled: false
    labels: {grafana_dashboard: "1"}
