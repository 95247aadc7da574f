{{- if .Values.server.enabled -}}
{{- $server := .Values.server -}}
{{- $name := include "brevet.fullname" . -}}
{{- $workload := dict "root" . "component" "server" "args" (list "serve") "usesCluster" $server.mountServiceAccountToken -}}

{{- /* In the environment, so that `kubectl exec … brevet admin-token` finds it too. */ -}}
{{- $env := list (dict "name" "BREVET_CONFIG" "value" "/etc/brevet/config/brevet.yaml") -}}
{{- range $variable, $from := dict "BREVET_DATABASE_URL" .Values.database "BREVET_REDIS_URL" .Values.redis -}}
  {{- if $from.existingSecret -}}
    {{- $env = append $env (dict "name" $variable "valueFrom" (dict "secretKeyRef" (dict "name" $from.existingSecret "key" $from.key))) -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $workload "env" $env -}}

{{- $_ := set $workload "mounts" (dict "config" (dict "configMap" (dict "name" $name))) -}}
{{- $_ := set $workload "folders" dict -}}
{{- range include "brevet.included" . | fromJsonArray -}}
  {{- $_ := set $workload.mounts .name (dict "configMap" .source) -}}
  {{- $_ := set $workload.folders .name .folder -}}
{{- end -}}
{{- if .Values.seal.existingSecret -}}
  {{- $_ := set $workload.mounts "seal" (include "brevet.secretFile" (list .Values.seal "seal.key") | fromJson) -}}
{{- end -}}
{{- if (.Values.consoleClientSecret).existingSecret -}}
  {{- $secret := merge (deepCopy .Values.consoleClientSecret) (dict "key" "client-secret") -}}
  {{- $_ := set $workload.mounts "console" (include "brevet.secretFile" (list $secret "client-secret") | fromJson) -}}
{{- end -}}
{{- if .Values.database.sqlite.enabled -}}
  {{- $_ := set $workload "claim" (.Values.database.sqlite.existingClaim | default $name) -}}
{{- end -}}

{{- /* Of the settings that a reload cannot change, only the issuer and the address show nowhere else in the pod. */ -}}
{{- $restartsOn := $server.restartOnConfigChange | ternary (print (include "brevet.config" .) (toJson .Values.files) (toJson (.Values.include).files)) (print (include "brevet.issuer" .) (include "brevet.anyAddress" .)) -}}
{{- $_ := set $workload "annotations" (dict "brevet.dev/restarts-on" (sha256sum $restartsOn)) -}}

{{- /* After the delay, requests in progress get 20 s. */ -}}
{{- $_ := set $workload "stopSeconds" (add $server.shutdownDelaySeconds 25) -}}
{{ include "brevet.workload" $workload }}
{{- end }}
