{{/*
A "part" is a dict of root (the chart's context) and component (server, projector, gate or approver).
*/}}

{{/* Short enough that the longest suffix, -projector-metrics, still fits a Service's name. */}}
{{- define "brevet.fullname" -}}
{{- $name := contains "brevet" .Release.Name | ternary .Release.Name (printf "%s-brevet" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "brevet.name" -}}
{{- include "brevet.fullname" .root }}{{ if ne .component "server" }}-{{ .component }}{{ end -}}
{{- end -}}

{{/* For objects with no namespace, which releases of one name in two namespaces must not share. */}}
{{- define "brevet.clusterName" -}}
{{- include "brevet.name" . }}:{{ .root.Release.Namespace -}}
{{- end -}}

{{- define "brevet.selector" -}}
app.kubernetes.io/name: brevet
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{- define "brevet.labels" -}}
{{ include "brevet.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes a part, and optionally suffix, labels and annotations. */}}
{{- define "brevet.metadata" -}}
metadata:
  name: {{ printf "%s%s" (include "brevet.name" .) (.suffix | default "") | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- merge (include "brevet.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* The enabled components, as a JSON list. */}}
{{- define "brevet.components" -}}
{{- $enabled := list -}}
{{- range list "server" "projector" "gate" "approver" -}}
{{- if (get $.Values .).enabled }}{{ $enabled = append $enabled . }}{{ end -}}
{{- end -}}
{{- toJson $enabled -}}
{{- end -}}

{{- define "brevet.replicas" -}}
{{- $replicas := (get .root.Values .component).replicas -}}
{{- if not (kindIs "invalid" $replicas) }}{{ int $replicas }}
{{- else if and (eq .component "server") .root.Values.database.sqlite.enabled }}1
{{- else }}2
{{- end -}}
{{- end -}}

{{- define "brevet.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{- define "brevet.serviceUrl" -}}
{{- $port := int .Values.server.service.port -}}
{{- eq .Values.tls.source "none" | ternary "http" "https" }}://{{ include "brevet.fullname" . }}.{{ .Release.Namespace }}.svc
{{- if or (ne $port 443) (eq .Values.tls.source "none") }}:{{ $port }}{{ end -}}
{{- end -}}

{{- define "brevet.issuer" -}}
{{- .Values.config.issuer | default (include "brevet.serviceUrl" .) -}}
{{- end -}}

{{- define "brevet.issuerHost" -}}
{{- (include "brevet.issuer" . | urlParse).hostname | lower -}}
{{- end -}}

{{/* The path that every route is under, with no / at its end. */}}
{{- define "brevet.basePath" -}}
{{- regexReplaceAll "/+$" (include "brevet.issuer" . | urlParse).path "" -}}
{{- end -}}

{{/* The host of every listener. Brevet takes [::] for IPv4 and IPv6 alike, and for IPv4 where the kernel has no IPv6. */}}
{{- define "brevet.anyAddress" -}}
{{- if .Values.ipv4Only }}0.0.0.0{{ else }}[::]{{ end -}}
{{- end -}}
