{{- if .Values.projector.enabled -}}
{{- $projector := .Values.projector -}}
{{- $jwt := $projector.jwt -}}
{{- $args := list "projector" (printf "--ops-listen=%s:9090" (include "brevet.anyAddress" .)) -}}
{{- $mounts := dict -}}
{{- range uniq $projector.namespaces }}{{ $args = append $args (printf "--namespace=%s" .) }}{{ end -}}

{{- if eq $jwt.source "serviceAccount" -}}
  {{- $token := dict "path" "token" "audience" $jwt.audience "expirationSeconds" (int $jwt.expirationSeconds) -}}
  {{- $_ := set $mounts "jwt" (dict "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) -}}
{{- else -}}
  {{- $_ := set $mounts "jwt" (include "brevet.secretFile" (list $jwt "token") | fromJson) -}}
{{- end -}}
{{- if eq $jwt.source "idp" -}}
  {{- $args = concat $args (list (printf "--from-idp=%s" $jwt.issuer) (printf "--idp-client-id=%s" $jwt.clientId) "--idp-client-secret-file=/etc/brevet/jwt/token") -}}
{{- else -}}
  {{- $args = append $args "--from-file=/etc/brevet/jwt/token" -}}
{{- end -}}

{{- /* The whole Secret, since a kubeconfig may name files beside it. */ -}}
{{- with $projector.kubeconfig.existingSecret -}}
  {{- $_ := set $mounts "kubeconfig" (dict "secret" (dict "secretName" .)) -}}
  {{- $args = append $args (printf "--kubeconfig=/etc/brevet/kubeconfig/%s" $projector.kubeconfig.key) -}}
{{- end -}}

{{- $workload := dict "root" . "component" "projector" "args" (concat $args $projector.extraArgs) "mounts" $mounts "usesCluster" (not $mounts.kubeconfig) -}}
{{- include "brevet.addClient" $workload -}}
{{ include "brevet.workload" $workload }}

{{- if $workload.usesCluster }}
{{- range uniq $projector.namespaces | default (list "") }}
{{- include "brevet.grant" (dict "root" $ "component" "projector" "namespace" . "rules" (include "brevet.rules.projector" $)) }}
{{- end }}
{{- end }}
{{- end }}
