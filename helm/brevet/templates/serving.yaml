{{- /* The Services of the server and the gate, and what gets each its certificate. */ -}}
{{- range $component := include "brevet.components" . | fromJsonArray }}
{{- $part := dict "root" $ "component" $component }}
{{- with $tls := include "brevet.tls" $part | fromJson }}
{{- $service := (get $.Values $component).service }}
{{- $protocol := eq $tls.source "none" | ternary "http" "https" }}
---
apiVersion: v1
kind: Service
{{ include "brevet.metadata" (merge (dict "annotations" $service.annotations) $part) }}
spec:
  type: {{ $service.type }}
  selector: {{- include "brevet.selector" $part | nindent 4 }}
  ports:
    - name: {{ $protocol }}
      appProtocol: {{ $protocol }}
      port: {{ int $service.port }}
      targetPort: api
      {{- with $service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- if eq $tls.source "certManager" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "brevet.metadata" $part }}
spec:
  secretName: {{ quote $tls.secret }}
  issuerRef: {{- toYaml $tls.issuerRef | nindent 4 }}
  dnsNames: {{- toYaml $tls.dnsNames | nindent 4 }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- else if eq $tls.source "csr" }}
{{- include "brevet.grant" (merge (dict "suffix" ":cert" "rules" (include "brevet.rules.cert" $)) $part) }}
{{- end }}
{{- end }}
{{- end }}
