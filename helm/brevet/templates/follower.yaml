{{- /* A follower on each control-plane node's own network, where the apiserver calls it on loopback. */ -}}
{{- if (.Values.follower).enabled -}}
{{- $follower := .Values.follower -}}
{{- $part := dict "root" . "component" "follower" -}}
{{- $pod := deepCopy .Values.pod -}}
{{- range $key, $value := $follower.pod }}{{ $_ := set $pod $key $value }}{{ end -}}
{{- $args := list "serve" "--verify-only" (printf "--cluster=%s" $follower.cluster) (printf "--listen=127.0.0.1:%d" (int $follower.port)) (printf "--ops-listen=127.0.0.1:%d" (int $follower.opsPort)) -}}
{{- $args = concat $args (list "--tls-cert-file=/etc/brevet/tls/tls.crt" "--tls-key-file=/etc/brevet/tls/tls.key") -}}
{{- $workload := dict "root" . "args" $args "mounts" (dict "tls" (dict "secret" (dict "secretName" $follower.tlsSecret))) "caller" $follower.caller "urlFlag" "follow" -}}
{{- include "brevet.addCaller" $workload -}}
{{- include "brevet.addClient" $workload -}}
apiVersion: v1
kind: ServiceAccount
{{ include "brevet.metadata" (merge (dict "annotations" $pod.serviceAccountAnnotations) $part) }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "brevet.metadata" $part }}
spec:
  selector:
    matchLabels: {{- include "brevet.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "brevet.selector" $part | fromYaml) ($pod.labels | default dict) | toYaml | nindent 8 }}
      {{- with $pod.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "brevet.name" $part | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "securityContext" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $pod $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: follower
          {{- include "brevet.container" . | nindent 10 }}
          args: {{- toYaml $workload.args | nindent 12 }}
          env:
            {{- include "brevet.logEnv" . | nindent 12 }}
            {{- with $pod.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ int $follower.opsPort }}}
            timeoutSeconds: 5
            failureThreshold: 6
          # A roll-out goes on to the next node only once this one has read the feed.
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: {{ int $follower.opsPort }}}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{- toYaml $follower.resources | nindent 12 }}
          volumeMounts:
            {{- range $name, $_ := $workload.mounts }}
            - {name: {{ $name }}, mountPath: /etc/brevet/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with $pod.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with $pod.sidecars }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        {{- range $name, $source := $workload.mounts }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with $pod.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
