{{/*
The serving certificates of the server and the gate, and how clients come to trust the server's.
*/}}

{{/* A part's TLS values as JSON, with `secret` and the whole of `dnsNames` filled in. Empty if it serves nothing. */}}
{{- define "brevet.tls" -}}
{{- $tls := get (dict "server" .root.Values.tls "gate" .root.Values.gate.tls) .component | default dict | deepCopy -}}
{{- if $tls -}}
{{- $service := printf "%s.%s.svc" (include "brevet.name" .) .root.Release.Namespace -}}
{{- $names := list $service (printf "%s.%s" $service .root.Values.clusterDomain) -}}
{{- $host := include "brevet.issuerHost" .root -}}
{{- if and (eq .component "server") (not (regexMatch "^[0-9.]+$|:" $host)) }}{{ $names = append $names $host }}{{ end -}}
{{- $_ := set $tls "dnsNames" (concat $names $tls.dnsNames | uniq) -}}
{{- $_ := set $tls "secret" (eq $tls.source "certManager" | ternary (printf "%s-tls" (include "brevet.name" .)) $tls.existingSecret) -}}
{{- end -}}
{{- toJson $tls -}}
{{- end -}}

{{/* Its startup probe holds the main container back until the files exist. Takes root and tls. */}}
{{- define "brevet.certContainer" -}}
- name: cert
  {{- include "brevet.container" .root | nindent 2 }}
  restartPolicy: Always
  args:
    - cert
    - --watch
    - --out=/etc/brevet/tls
    - --usage=server
    - {{ printf "--signer=%s" .tls.signer | quote }}
    - {{ printf "--lifetime=%s" .tls.lifetime | quote }}
    {{- range .tls.dnsNames }}
    - {{ printf "--dns-name=%s" . | quote }}
    {{- end }}
    - {{ printf "--ops-listen=%s:9091" (include "brevet.anyAddress" .root) | quote }}
  env: {{- include "brevet.logEnv" .root | nindent 4 }}
  ports:
    - {name: cert-ops, containerPort: 9091}
  startupProbe:
    httpGet: {path: /readyz, port: 9091}
    periodSeconds: 1
    failureThreshold: 600
  resources: {{- toYaml .root.Values.cert.resources | nindent 4 }}
  volumeMounts:
    - {name: tls, mountPath: /etc/brevet/tls}
{{- end -}}

{{/* The volume with the server's CA, or nothing for the system's. It takes one key, so no private key comes along. */}}
{{- define "brevet.caVolume" -}}
{{- $ca := .Values.client.ca -}}
{{- $items := list (dict "key" $ca.key "path" "ca.crt") -}}
{{- $tls := include "brevet.tls" (dict "root" . "component" "server") | fromJson -}}
{{- $signer := .Values.approver.signer -}}
{{- if $ca.existingSecret -}}
{{- dict "secret" (dict "secretName" $ca.existingSecret "items" $items) | toYaml -}}
{{- else if $ca.existingConfigMap -}}
{{- dict "configMap" (dict "name" $ca.existingConfigMap "items" $items) | toYaml -}}
{{- else if or $ca.system .Values.client.url -}}
{{- else if ne $tls.source "csr" -}}
{{- dict "secret" (dict "secretName" $tls.secret "items" $items) | toYaml -}}
{{- else if and .Values.approver.enabled $signer.existingSecret (eq $signer.name $tls.signer) -}}
{{- dict "secret" (dict "secretName" $signer.existingSecret "items" (list (dict "key" "tls.crt" "path" "ca.crt"))) | toYaml -}}
{{- else -}}
{{- fail "the CA of tls.signer is not in this release: name it in client.ca.existingConfigMap or client.ca.existingSecret" -}}
{{- end -}}
{{- end -}}

{{/* Adds to a workload's args and mounts what it needs to reach the server. */}}
{{- define "brevet.addClient" -}}
{{- $url := .root.Values.client.url | default (print (include "brevet.serviceUrl" .root) (include "brevet.basePath" .root)) -}}
{{- $_ := set . "args" (append .args (printf "--%s=%s" (.urlFlag | default "server") $url)) -}}
{{- with include "brevet.caVolume" .root -}}
{{- $_ := set $ "args" (append $.args "--ca-file=/etc/brevet/ca/ca.crt") -}}
{{- $_ := set $.mounts "ca" (fromYaml .) -}}
{{- end -}}
{{- end -}}

{{/* Adds to a workload's args and mounts what it shows to Brevet. The workload has those values as `caller`. */}}
{{- define "brevet.addCaller" -}}
{{- $args := .args -}}
{{- with .caller.tokenSecret -}}
  {{- $_ := set $.mounts "caller-token" (include "brevet.secretFile" (list (dict "existingSecret" . "key" "token") "token") | fromJson) -}}
  {{- $args = append $args "--caller-token-file=/etc/brevet/caller-token/token" -}}
{{- end -}}
{{- with .caller.certificateSecret -}}
  {{- $_ := set $.mounts "caller-tls" (dict "secret" (dict "secretName" .)) -}}
  {{- $args = concat $args (list "--caller-cert-file=/etc/brevet/caller-tls/tls.crt" "--caller-key-file=/etc/brevet/caller-tls/tls.key") -}}
{{- end -}}
{{- with .caller.serviceAccountAudience -}}
  {{- $token := dict "path" "token" "audience" . "expirationSeconds" 7200 -}}
  {{- $_ := set $.mounts "jwt" (dict "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) -}}
  {{- $args = append $args "--from-file=/etc/brevet/jwt/token" -}}
{{- end -}}
{{- $_ := set . "args" $args -}}
{{- end -}}
