{{- $sqlite := .Values.database.sqlite -}}
{{- if and .Values.server.enabled $sqlite.enabled (not $sqlite.existingClaim) -}}
# It outlives the release, since it holds the revocations, the signing keys and perhaps their seal.
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "brevet.metadata" (dict "root" . "component" "server" "annotations" (dict "helm.sh/resource-policy" "keep")) }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $sqlite.size }}}
{{- end }}
