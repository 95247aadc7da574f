{{- define "brevet.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "issuer" (include "brevet.issuer" .) -}}
{{- $_ := set $config "listen" (printf "%s:8443" (include "brevet.anyAddress" .)) -}}
{{- $_ := set $config "opsListen" (printf "%s:9090" (include "brevet.anyAddress" .)) -}}
{{- $_ := set $config "shutdownDelay" (printf "%ds" (int .Values.server.shutdownDelaySeconds)) -}}
{{- if eq .Values.tls.source "none" -}}
  {{- $_ := set $config "insecureHttp" true -}}
{{- else -}}
  {{- $_ := set $config "tls" (dict "certFile" "/etc/brevet/tls/tls.crt" "keyFile" "/etc/brevet/tls/tls.key") -}}
{{- end -}}
{{- if .Values.database.sqlite.enabled -}}
  {{- $_ := set $config "database" "sqlite:/var/lib/brevet/brevet.db" -}}
{{- end -}}
{{- if .Values.seal.existingSecret -}}
  {{- $_ := set $config "seal" (dict "file" "/etc/brevet/seal/seal.key") -}}
{{- else if not $config.seal -}}
  {{- /* The server makes this key once, for a new database, so the two are kept and lost together. */ -}}
  {{- $_ := set $config "seal" (dict "file" "/var/lib/brevet/seal.key") -}}
{{- end -}}
{{- range include "brevet.included" . | fromJsonArray -}}
  {{- $_ := set $config "include" (append ($config.include | default list) (printf "%s/*.yaml" .folder)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{- if .Values.server.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "brevet.metadata" (dict "root" . "component" "server") }}
data:
  brevet.yaml: | {{- include "brevet.config" . | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
