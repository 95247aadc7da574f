issuer: http://LISTEN
listen: "LISTEN"

trust:
  - name: corp
    issuer: STAND_IN
    audiences: [brevet]
    clockSkew: 0s

rules:
  - name: teams
    trust: corp
    targets: ["*/deployer"]
    when: target.namespace in claims.groups
  - name: admins
    trust: corp
    targets: [brevet/admin]
    when: '"platform" in claims.groups'

clusters:
  - name: dev
    accepts: ["*/deployer"]
