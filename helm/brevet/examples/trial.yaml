# One replica on SQLite. The cluster's own service-account tokens stand in for company JWTs.
database:
  sqlite: {enabled: true}
tls:
  existingSecret: brevet-tls
server:
  mountServiceAccountToken: true
projector:
  enabled: true
  namespaces: [default]
config:
  trust:
    - name: host
      # Yours is in `kubectl get --raw /.well-known/openid-configuration`.
      issuer: https://kubernetes.default.svc.cluster.local
      audiences: [brevet]
      # From the apiserver itself, even where the issuer is a cloud's URL.
      jwksUri: https://kubernetes.default.svc/openid/v1/jwks
      caFile: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      bearerFile: /var/run/secrets/kubernetes.io/serviceaccount/token
  rules:
    - name: projected
      trust: host
      targets: ["*/deployer"]
      when: claims.sub == "system:serviceaccount:brevet:brevet-projector"
      username: '"tenant:" + target.namespace'
  clusters:
    - {name: host, accepts: ["*/deployer"]}
