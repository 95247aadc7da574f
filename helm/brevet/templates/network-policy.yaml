{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $component := include "brevet.components" . | fromJsonArray }}
{{- $part := dict "root" $ "component" $component }}
{{- $tls := include "brevet.tls" $part | fromJson }}
{{- $ingress := list }}
{{- if $tls }}
  {{- $rule := dict "ports" (list (dict "port" 8443)) }}
  {{- with (get $.Values $component).allowFrom }}
    {{- /* The release's own projector and gate need the server, whoever else is listed. */}}
    {{- $own := dict "podSelector" (dict "matchLabels" (omit (include "brevet.selector" $part | fromYaml) "app.kubernetes.io/component")) }}
    {{- $_ := set $rule "from" (eq $component "server" | ternary (append . $own) .) }}
  {{- end }}
  {{- $ingress = append $ingress $rule }}
{{- end }}
{{- /* A rule with no peers would admit everyone, so an empty list makes no rule. */}}
{{- with $policy.metricsFrom }}
  {{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" 9090) (dict "port" 9091))) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "brevet.metadata" $part }}
spec:
  podSelector:
    matchLabels: {{- include "brevet.selector" $part | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- with $ingress }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $policy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
