{{- /* The approver's config, as JSON. Each of the chart's own pods may have its own names, for serving, and no others. */ -}}
{{- define "brevet.approverConfig" -}}
{{- $signer := .Values.approver.signer -}}
{{- $config := dict -}}
{{- $rules := list -}}
{{- if $signer.existingSecret -}}
  {{- $_ := set $config "signer" (dict "name" $signer.name "certFile" "/etc/brevet/signer/tls.crt" "keyFile" "/etc/brevet/signer/tls.key") -}}
  {{- range include "brevet.components" . | fromJsonArray -}}
    {{- $part := dict "root" $ "component" . -}}
    {{- $tls := include "brevet.tls" $part | fromJson -}}
    {{- if and $tls (eq $tls.source "csr") (eq $tls.signer $signer.name) -}}
      {{- $account := printf "system:serviceaccount:%s:%s" $.Release.Namespace (include "brevet.name" $part) -}}
      {{- $when := printf "requester.username == %q && request.dnsNames.all(name, name in %s)" $account (toJson $tls.dnsNames) -}}
      {{- $rule := dict "name" (printf "brevet-%s" .) "signers" (list $signer.name) "when" $when "maxLifetime" $tls.lifetime -}}
      {{- $rules = append $rules (merge $rule (dict "usages" (list "digital signature" "server auth") "allow" (list "dnsNames"))) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- set $config "rules" (concat $rules .Values.approver.rules) | toJson -}}
{{- end -}}

{{- if .Values.approver.enabled -}}
{{- $part := dict "root" . "component" "approver" -}}
{{- $config := include "brevet.approverConfig" . | fromJson -}}
{{- $args := list "approver" "--config=/etc/brevet/config/approver.yaml" (printf "--ops-listen=%s:9090" (include "brevet.anyAddress" .)) -}}
{{- $mounts := dict "config" (dict "configMap" (dict "name" (include "brevet.name" $part))) -}}
{{- with .Values.approver.signer.existingSecret }}{{ $_ := set $mounts "signer" (dict "secret" (dict "secretName" .)) }}{{ end -}}
apiVersion: v1
kind: ConfigMap
{{ include "brevet.metadata" $part }}
data:
  approver.yaml: | {{- toYaml $config | nindent 4 }}
---
{{ include "brevet.workload" (dict "root" . "component" "approver" "args" $args "mounts" $mounts "usesCluster" true) }}
{{- include "brevet.grant" (dict "root" . "component" "approver" "rules" (include "brevet.rules.approver" $config)) }}
{{- with .Values.approver.requesters }}
{{- include "brevet.grant" (dict "root" $ "component" "approver" "suffix" ":requesters" "subjects" . "rules" (include "brevet.rules.cert" $)) }}
{{- end }}
{{- end }}
