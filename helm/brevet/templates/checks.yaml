{{- /* Renders nothing. It refuses values that cannot work, all at once, and says what to set. */ -}}
{{- $v := .Values -}}
{{- $problems := list -}}
{{- $components := include "brevet.components" . | fromJsonArray -}}
{{- $follower := $v.follower | default dict -}}
{{- if not (or $components $follower.enabled) -}}
  {{- $problems = append $problems "nothing is enabled: enable server, projector, gate, follower or approver" -}}
{{- end -}}

{{- if $v.server.enabled -}}
  {{- $owned := dict "listen" "server.service" "opsListen" "monitoring" "tls" "tls" "insecureHttp" "tls.source" "database" "database.existingSecret" "redis" "redis.existingSecret" "shutdownDelay" "server.shutdownDelaySeconds" -}}
  {{- range $key, $instead := $owned -}}
    {{- if hasKey $v.config $key -}}
      {{- $problems = append $problems (printf "the chart sets config.%s: use the value %s" $key $instead) -}}
    {{- end -}}
  {{- end -}}
  {{- if hasKey $v.files "brevet.yaml" -}}
    {{- $problems = append $problems "files cannot hold brevet.yaml: put its content under config" -}}
  {{- end -}}
  {{- range $name, $content := ($v.include).files -}}
    {{- if and (or (hasSuffix ".yml" $name) (kindIs "map" $content)) (not (regexMatch "^[^.].*[.]yaml$" $name)) -}}
      {{- $problems = append $problems (printf "the file %s in include.files would not be included: name it NAME.yaml" $name) -}}
    {{- end -}}
  {{- end -}}
  {{- if eq $v.database.sqlite.enabled (not (empty $v.database.existingSecret)) -}}
    {{- $problems = append $problems "set either database.existingSecret, for Postgres, or database.sqlite.enabled, for a trial" -}}
  {{- end -}}
  {{- if and $v.database.sqlite.enabled (gt (int $v.server.replicas) 1) -}}
    {{- $problems = append $problems "SQLite serves one replica, since a second would miss revocations: set server.replicas to 1, or use Postgres" -}}
  {{- end -}}
  {{- if and $v.seal.existingSecret $v.config.seal -}}
    {{- $problems = append $problems "set seal.existingSecret or config.seal, not both" -}}
  {{- else if not (or $v.seal.existingSecret $v.config.seal $v.database.sqlite.enabled) -}}
    {{- $problems = append $problems "Postgres needs a seal: set seal.existingSecret to a Secret that holds the output of `head -c 32 /dev/urandom | base64`, or config.seal" -}}
  {{- end -}}
{{- end -}}

{{- range $component, $path := dict "server" "tls" "gate" "gate.tls" -}}
  {{- if has $component $components -}}
    {{- $tls := include "brevet.tls" (dict "root" $ "component" $component) | fromJson -}}
    {{- if and (eq $tls.source "secret") (not $tls.existingSecret) -}}
      {{- $problems = append $problems (printf "set %s.existingSecret, or %s.source to certManager or csr" $path $path) -}}
    {{- else if and (ne $tls.source "secret") $tls.existingSecret -}}
      {{- $problems = append $problems (printf "%s.existingSecret is used only when %s.source is secret" $path $path) -}}
    {{- else if and (eq $tls.source "certManager") (not $tls.issuerRef.name) -}}
      {{- $problems = append $problems (printf "set %s.issuerRef.name to a cert-manager issuer" $path) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and (or $v.projector.enabled $v.gate.enabled $follower.enabled) (not $v.client.url) (or (not $v.server.enabled) (eq $v.tls.source "none")) -}}
  {{- $problems = append $problems "the projector, the gate and the follower need Brevet's https URL: set client.url" -}}
{{- end -}}
{{- if gt (list $v.client.ca.existingSecret $v.client.ca.existingConfigMap $v.client.ca.system | compact | len) 1 -}}
  {{- $problems = append $problems "set only one of client.ca.existingSecret, client.ca.existingConfigMap and client.ca.system" -}}
{{- end -}}
{{- if $v.projector.enabled -}}
  {{- $jwt := $v.projector.jwt -}}
  {{- if eq (eq $jwt.source "serviceAccount") (not (empty $jwt.existingSecret)) -}}
    {{- $problems = append $problems "set projector.jwt.existingSecret when projector.jwt.source is secret or idp, and only then" -}}
  {{- end -}}
  {{- if and (eq $jwt.source "idp") (not (and $jwt.issuer $jwt.clientId)) -}}
    {{- $problems = append $problems "set projector.jwt.issuer and projector.jwt.clientId" -}}
  {{- end -}}
{{- end -}}
{{- if and $v.gate.enabled (not $v.gate.cluster) -}}
  {{- $problems = append $problems "set gate.cluster to this cluster's name in Brevet's config" -}}
{{- end -}}
{{- if $follower.enabled -}}
  {{- if not (and $follower.cluster $follower.tlsSecret) -}}
    {{- $problems = append $problems "set follower.cluster to this cluster's name in Brevet's config, and follower.tlsSecret to a certificate for 127.0.0.1" -}}
  {{- end -}}
  {{- if not (values $follower.caller | compact) -}}
    {{- $problems = append $problems "the feed answers no anonymous caller: set one of follower.caller" -}}
  {{- end -}}
{{- end -}}
{{- if and $v.approver.enabled (not (include "brevet.approverConfig" . | fromJson).rules) -}}
  {{- $problems = append $problems "the approver has nothing to approve: set approver.rules, or for tls.source csr, approver.signer.existingSecret" -}}
{{- end -}}

{{- if and (or $v.ingress.enabled $v.publicIngress.enabled) (not $v.server.enabled) -}}
  {{- $problems = append $problems "an Ingress needs server.enabled" -}}
{{- else if and (or $v.publicIngress.enabled (and $v.ingress.enabled (not $v.ingress.host))) (not $v.config.issuer) -}}
  {{- $problems = append $problems "an Ingress takes its host from config.issuer: set it" -}}
{{- else if and $v.ingress.enabled $v.publicIngress.enabled (eq $v.ingress.className $v.publicIngress.className) -}}
  {{- $problems = append $problems "ingress and publicIngress have one class, so every route would be public: set ingress.className to a private controller's" -}}
{{- end -}}

{{- with $problems }}{{ fail (printf "\n  - %s" (join "\n  - " .)) }}{{ end -}}
