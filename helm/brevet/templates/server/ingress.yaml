{{- /* Takes root, values, annotations, suffix, host, paths and pathType. */ -}}
{{- define "brevet.ingress" -}}
{{- $annotations := deepCopy .annotations -}}
{{- if .values.nginxRegexPaths -}}
  {{- $_ := set $annotations "nginx.ingress.kubernetes.io/use-regex" "true" -}}
{{- end -}}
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
          {{- /* With no anchor at its end, ingress-nginx would take any longer path too. */}}
          {{- if and $.values.nginxRegexPaths (ne . "/") }}
          - path: {{ print (replace "." "[.]" .) (eq $.pathType "Exact" | ternary "$" "(/|$)") | quote }}
            pathType: ImplementationSpecific
          {{- else }}
          - path: {{ quote . }}
            pathType: {{ $.pathType }}
          {{- end }}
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
{{- /*
A user can make its own access review as large as it likes. Brevet denies one that is too large, but after a 413 from the
controller RBAC would decide alone. So no limit is safe here, not even one from the values. Without buffering, no body
fills the controller's disk.
*/ -}}
{{- $annotations := merge (dict "nginx.ingress.kubernetes.io/proxy-body-size" "0") .Values.ingress.annotations (dict "nginx.ingress.kubernetes.io/proxy-request-buffering" "off") -}}
{{- include "brevet.ingress" (dict "root" . "values" .Values.ingress "annotations" $annotations "host" (.Values.ingress.host | default $host) "paths" $paths "pathType" "Prefix") -}}
{{- end -}}

{{- if .Values.publicIngress.enabled -}}
{{- $paths := list (printf "%s/.well-known/openid-configuration" $base) (printf "%s/.well-known/oauth-authorization-server" $base) (printf "%s/jwks" $base) $metadata | uniq -}}
{{- include "brevet.ingress" (dict "root" . "values" .Values.publicIngress "annotations" .Values.publicIngress.annotations "suffix" "-public" "host" $host "paths" $paths "pathType" "Exact") -}}
{{- end }}
