issuer: http://LISTEN
listen: "LISTEN"
console: true

trust:
  - name: corp
    issuer: STAND_IN
    audiences: [brevet]
    clockSkew: 0s
    login: {clientId: brevet, requireAuthTime: true}

rules:
  - name: teams
    trust: corp
    targets: ["*/deployer"]
    when: target.namespace in claims.groups
  - name: admins
    trust: corp
    targets: [brevet/admin]
    when: '"platform" in claims.groups'
  - name: auditors
    trust: corp
    targets: [brevet/auditor]
    when: '"auditors" in claims.groups'
  - name: tenants
    trust: corp
    targets: [brevet/tenant]
    when: claims.groups.exists(group, group.startsWith("team-"))
    namespaces: claims.groups.filter(group, group.startsWith("team-"))

clusters:
  - name: dev
    accepts: ["*/deployer"]
