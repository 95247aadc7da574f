{{- range $component := include "brevet.components" . | fromJsonArray }}
{{- $part := dict "root" $ "component" $component }}
{{- if gt (include "brevet.replicas" $part | int) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "brevet.metadata" $part }}
spec:
  maxUnavailable: 1
  # A database outage makes every replica unready, and must not hold up a node's drain too.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "brevet.selector" $part | nindent 6 }}
{{- end }}
{{- end }}
