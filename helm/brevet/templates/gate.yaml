{{- if .Values.gate.enabled -}}
{{- $gate := .Values.gate -}}
{{- $args := list "gate" (printf "--cluster=%s" $gate.cluster) (printf "--grace=%s" $gate.grace) "--listen=0.0.0.0:8443" "--ops-listen=0.0.0.0:9090" -}}
{{- $args = concat $args (list "--tls-cert-file=/etc/brevet/tls/tls.crt" "--tls-key-file=/etc/brevet/tls/tls.key") -}}
{{- $mounts := dict -}}
{{- with $gate.caller.tokenSecret -}}
  {{- $_ := set $mounts "caller-token" (include "brevet.secretFile" (list (dict "existingSecret" . "key" "token") "token") | fromJson) -}}
  {{- $args = append $args "--caller-token-file=/etc/brevet/caller-token/token" -}}
{{- end -}}
{{- with $gate.caller.certificateSecret -}}
  {{- $_ := set $mounts "caller-tls" (dict "secret" (dict "secretName" .)) -}}
  {{- $args = concat $args (list "--caller-cert-file=/etc/brevet/caller-tls/tls.crt" "--caller-key-file=/etc/brevet/caller-tls/tls.key") -}}
{{- end -}}

{{- /* The gate takes no connection after SIGTERM, so the signal waits until the Service has moved away. It then drains for 20 s. */ -}}
{{- $workload := dict "root" . "component" "gate" "args" $args "mounts" $mounts "usesCluster" true "preStopSeconds" 5 "stopSeconds" 30 -}}
{{- include "brevet.addClient" $workload -}}
{{ include "brevet.workload" $workload }}
{{- include "brevet.grant" (dict "root" . "component" "gate" "rules" (include "brevet.rules.gate" .)) }}
{{- end }}
