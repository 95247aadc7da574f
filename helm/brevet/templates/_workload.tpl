{{- define "brevet.container" -}}
image: {{ include "brevet.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "brevet.logEnv" -}}
- {name: BREVET_LOG, value: {{ .Values.log.level | quote }}}
- {name: BREVET_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
{{- end -}}

{{/* A volume with one key of an existing Secret. Takes a list of the values that name it, and the file's name. */}}
{{- define "brevet.secretFile" -}}
{{- dict "secret" (dict "secretName" (first .).existingSecret "items" (list (dict "key" (first .).key "path" (last .)))) | toJson -}}
{{- end -}}

{{/*
A component's ServiceAccount and Deployment. Takes a part, with:
  args, env      of the container
  mounts         volumes by name, each read-only at /etc/brevet/<name>. Whole folders, so that changes arrive
  folders        by name, for those mounts that go elsewhere
  claim          a volume to write to, at /var/lib/brevet. Only one pod at a time may have it
  usesCluster    whether to mount the service account's token
  annotations    of the pod
  preStopSeconds, stopSeconds
*/}}
{{- define "brevet.workload" -}}
{{- $part := pick . "root" "component" -}}
{{- $values := get .root.Values .component -}}
{{- $pod := deepCopy .root.Values.pod -}}
{{- range $key, $value := $values.pod }}{{ $_ := set $pod $key $value }}{{ end -}}
{{- $tls := include "brevet.tls" $part | fromJson -}}
{{- $requestsCertificate := eq ($tls.source | default "") "csr" -}}
{{- if $requestsCertificate -}}
{{- $_ := set .mounts "tls" (dict "emptyDir" (dict "medium" "Memory" "sizeLimit" "1Mi")) -}}
{{- else if and $tls (ne $tls.source "none") -}}
{{- $_ := set .mounts "tls" (dict "secret" (dict "secretName" $tls.secret)) -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "brevet.metadata" (merge (dict "annotations" $pod.serviceAccountAnnotations) $part) }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
{{ include "brevet.metadata" $part }}
spec:
  replicas: {{ include "brevet.replicas" $part }}
  strategy:
    {{- if .claim }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "brevet.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "brevet.selector" $part | fromYaml) ($pod.labels | default dict) | toYaml | nindent 8 }}
      {{- with merge (.annotations | default dict) ($pod.annotations | default dict) }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "brevet.name" $part | quote }}
      automountServiceAccountToken: {{ or .usesCluster $requestsCertificate }}
      # Kubernetes would otherwise fill the BREVET_* variables from the names of Services.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .stopSeconds | default 30 }}
      {{- with .root.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "securityContext" "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- with get $pod $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not $pod.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "brevet.selector" $part | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- if $requestsCertificate }}
      initContainers: {{- include "brevet.certContainer" (dict "root" .root "tls" $tls) | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ .component }}
          {{- include "brevet.container" .root | nindent 10 }}
          args: {{- toYaml .args | nindent 12 }}
          env:
            {{- include "brevet.logEnv" .root | nindent 12 }}
            {{- with concat (.env | default list) ($pod.env | default list) }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- if $tls }}
            - {name: api, containerPort: 8443}
            {{- end }}
            - {name: ops, containerPort: 9090}
          # /healthz depends on nothing outside the process, so an outage elsewhere restarts no pod.
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- with .preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $_ := .mounts }}
            - {name: {{ $name }}, mountPath: {{ get ($.folders | default dict) $name | default (printf "/etc/brevet/%s" $name) }}, readOnly: true}
            {{- end }}
            {{- if .claim }}
            - {name: data, mountPath: /var/lib/brevet}
            {{- end }}
            {{- with $pod.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with $pod.sidecars }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
        {{- range $name, $source := .mounts }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with .claim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with $pod.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end -}}
