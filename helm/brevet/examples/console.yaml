# Add to production.yaml: people sign in at the company IdP, and get the console on the private Ingress.
# Register https://sts.example.com/console/callback for the client brevet-console.
consoleClientSecret:
  existingSecret: brevet-console
config:
  console: true
  trust:
    - name: corp
      issuer: https://idp.example.com
      audiences: [brevet, brevet-console]
      login:
        clientId: brevet
        scopes: [openid, groups, offline_access]
        consoleClientId: brevet-console
        clientSecretFile: /etc/brevet/console/client-secret
