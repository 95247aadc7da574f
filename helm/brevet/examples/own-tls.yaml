# Add to other values: the server's certificate comes from `brevet cert`, and the approver signs it.
tls:
  source: csr
  existingSecret: ""
approver:
  enabled: true
  signer: {existingSecret: brevet-signer}
