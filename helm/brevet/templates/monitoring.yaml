{{- $monitoring := .Values.monitoring }}
{{- $components := include "brevet.components" . | fromJsonArray }}
{{- $release := dict "root" . "component" "monitoring" }}

{{- if $monitoring.serviceMonitor.enabled }}
{{- range $component := $components }}
{{- $part := dict "root" $ "component" $component }}
---
# Apart from the main Service, so that no load balancer publishes the metrics.
apiVersion: v1
kind: Service
{{ include "brevet.metadata" (merge (dict "suffix" "-metrics" "labels" (dict "brevet.dev/metrics" "true")) $part) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "brevet.selector" $part | nindent 4 }}
  ports:
    - {name: ops, port: 9090}
    {{- if eq ((include "brevet.tls" $part | fromJson).source | default "") "csr" }}
    - {name: cert-ops, port: 9091}
    {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "brevet.metadata" (merge (dict "labels" $monitoring.serviceMonitor.labels) $release) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      brevet.dev/metrics: "true"
  endpoints:
    {{- range list "ops" "cert-ops" }}
    - {port: {{ . }}, interval: {{ quote $monitoring.serviceMonitor.interval }}}
    {{- end }}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "brevet.metadata" (merge (dict "labels" $monitoring.prometheusRule.labels) $release) }}
spec:
  groups:
    {{- /* Only the server's group has an alert that fires when there are no metrics. */}}
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if or $.Values.server.enabled (ne .name "brevet-server") }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "brevet.metadata" (merge (dict "suffix" "-dashboard" "labels" $monitoring.dashboard.labels) $release) }}
data:
  brevet.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
