{{- /* Takes root, values, suffix, host, paths and pathType. */ -}}
{{- define "brevet.ingress" -}}
{{- $annotations := deepCopy .values.annotations -}}
{{- if ne .root.Values.tls.source "none" -}}
  {{- $annotations = merge $annotations (dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS") -}}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "brevet.metadata" (dict "root" .root "component" "server" "suffix" .suffix "annotations" $annotations) }}
spec:
  {{- with .values.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .values.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range .paths }}
          - path: {{ quote . }}
            pathType: {{ $.pathType }}
            backend:
              service:
                name: {{ include "brevet.fullname" $.root | quote }}
                port: {number: {{ int $.root.Values.server.service.port }}}
          {{- end }}
{{- end -}}

{{- $host := include "brevet.issuerHost" . -}}
{{- $base := include "brevet.basePath" . -}}
{{- /* RFC 8414 puts the issuer's path after the well-known part. */ -}}
{{- $metadata := printf "/.well-known/oauth-authorization-server%s" $base -}}

{{- if .Values.ingress.enabled -}}
{{- $paths := empty $base | ternary (list "/") (list $base $metadata) -}}
{{- include "brevet.ingress" (dict "root" . "values" .Values.ingress "host" (.Values.ingress.host | default $host) "paths" $paths "pathType" "Prefix") -}}
{{- end -}}

{{- if .Values.publicIngress.enabled -}}
{{- $paths := list (printf "%s/.well-known/openid-configuration" $base) (printf "%s/.well-known/oauth-authorization-server" $base) (printf "%s/jwks" $base) $metadata | uniq -}}
{{- include "brevet.ingress" (dict "root" . "values" .Values.publicIngress "suffix" "-public" "host" $host "paths" $paths "pathType" "Exact") -}}
{{- end }}
