# A Karmada instance whose apiserver has two sidecars. docs/sidecar.md is the manual.
#   brevet      answers the token and authorization webhooks on loopback, from Brevet's feed. It holds no key
#   brevet-kms  encrypts the instance's Secrets in etcd. To do without, remove each entry marked KMS
# It needs files.yaml, and the Secrets brevet-follower and brevet-kms.
apiVersion: operator.karmada.io/v1alpha1
kind: Karmada
metadata:
  name: karmada
  namespace: karmada-system
spec:
  hostCluster:
    networking:
      dnsDomain: cluster.local
  components:
    etcd:
      local:
        replicas: 3
        volumeData:
          volumeClaim:
            metadata:
              name: etcd-data
            spec:
              accessModes: [ReadWriteOnce]
              resources:
                requests: {storage: 8Gi}
    # An apiserver older than 1.32 cannot talk to the KMS plugin, and operators up to 1.15 default to v1.31.3.
    # If this instance runs already, put its own version in both places: Kubernetes supports no downgrade, and upgrades
    # of one minor version at a time. The controller manager must never be newer than the apiserver.
    kubeControllerManager:
      imageTag: v1.36.2
    karmadaAPIServer:
      imageTag: v1.36.2
      replicas: 2
      serviceType: ClusterIP
      extraArgs:
        authentication-token-webhook-config-file: /etc/brevet-webhooks/tokenreview.kubeconfig
        authentication-token-webhook-version: v1
        authentication-token-webhook-cache-ttl: 0s
        # The first answer wins, so the webhook goes before RBAC. The operator always passes this flag, which rules
        # out --authorization-config.
        authorization-mode: Node,Webhook,RBAC
        authorization-webhook-config-file: /etc/brevet-webhooks/subjectaccessreview.kubeconfig
        authorization-webhook-version: v1
        authorization-webhook-cache-authorized-ttl: 0s
        authorization-webhook-cache-unauthorized-ttl: 0s
        encryption-provider-config: /etc/brevet-encryption/encryption.yaml # KMS
      # The operator mounts these in the apiserver's container alone.
      extraVolumeMounts:
        - {name: brevet-webhooks, mountPath: /etc/brevet-webhooks, readOnly: true}
        - {name: brevet-encryption, mountPath: /etc/brevet-encryption, readOnly: true} # KMS
        - {name: brevet-kms-socket, mountPath: /run/brevet-kms} # KMS
      extraVolumes:
        - {name: brevet-webhooks, configMap: {name: brevet-webhooks}}
        - {name: brevet-follower, secret: {secretName: brevet-follower}}
        - {name: brevet-encryption, configMap: {name: brevet-encryption}} # KMS
        - {name: brevet-kms, configMap: {name: brevet-kms}} # KMS
        - {name: brevet-kms-key, secret: {secretName: brevet-kms}} # KMS
        - {name: brevet-kms-socket, emptyDir: {medium: Memory, sizeLimit: 1Mi}} # KMS
      # Neither has a readiness or a startup probe, since an unready sidecar takes the apiserver out of its Service.
      # /healthz fails only if the process hangs. The pod has no security context, so each sets the whole of its own.
      sidecarContainers:
        - name: brevet
          image: brevet:0.1.0
          args:
            - serve
            - --verify-only
            - --follow=https://sts.example.com
            - --cluster=karmada
            - --ca-file=/etc/brevet/brevet-ca.crt
            - --caller-token-file=/etc/brevet/follower.token
            - --listen=127.0.0.1:8443
            - "--ops-listen=[::]:9090"
            # Both containers get SIGTERM at once, and the apiserver needs answers while it drains.
            - --shutdown-delay=20s
          ports:
            - {name: brevet-ops, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: brevet-follower, mountPath: /etc/brevet, readOnly: true}
        - name: brevet-kms # KMS
          image: brevet:0.1.0
          args: [kms, --socket=/run/brevet-kms/kms.sock, --config=/etc/brevet-kms/kms.yaml, "--ops-listen=[::]:9091"]
          env:
            # Nothing reads this. Change it with the order of the providers in encryption.yaml, to restart the apiserver.
            - {name: ETCD_WRITES, value: encrypted}
          ports:
            - {name: brevet-kms-ops, containerPort: 9091}
          livenessProbe:
            httpGet: {path: /healthz, port: 9091}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: brevet-kms, mountPath: /etc/brevet-kms, readOnly: true}
            - {name: brevet-kms-key, mountPath: /etc/brevet-kms-key, readOnly: true}
            - {name: brevet-kms-socket, mountPath: /run/brevet-kms}
