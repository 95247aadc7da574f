{{- if .Values.gate.enabled -}}
{{- $gate := .Values.gate -}}
{{- $args := list "gate" (printf "--cluster=%s" $gate.cluster) (printf "--grace=%s" $gate.grace) (printf "--listen=%s:8443" (include "brevet.anyAddress" .)) (printf "--ops-listen=%s:9090" (include "brevet.anyAddress" .)) -}}
{{- $args = concat $args (list "--tls-cert-file=/etc/brevet/tls/tls.crt" "--tls-key-file=/etc/brevet/tls/tls.key") -}}
{{- $mounts := dict -}}
{{- /* The whole Secret, since a kubeconfig may name files beside it. */ -}}
{{- with ($gate.kubeconfig).existingSecret -}}
  {{- $_ := set $mounts "kubeconfig" (dict "secret" (dict "secretName" .)) -}}
  {{- $args = append $args (printf "--kubeconfig=/etc/brevet/kubeconfig/%s" ($gate.kubeconfig.key | default "kubeconfig")) -}}
{{- end -}}

{{- /* The gate takes no connection after SIGTERM, so the signal waits until the Service has moved away. It then drains for 20 s. */ -}}
{{- $workload := dict "root" . "component" "gate" "args" $args "mounts" $mounts "caller" $gate.caller "usesCluster" (not $mounts.kubeconfig) "preStopSeconds" 5 "stopSeconds" 30 -}}
{{- include "brevet.addCaller" $workload -}}
{{- include "brevet.addClient" $workload -}}
{{ include "brevet.workload" $workload }}
{{- if $workload.usesCluster }}
{{- include "brevet.grant" (dict "root" . "component" "gate" "rules" (include "brevet.rules.gate" .)) }}
{{- end }}
{{- end }}
