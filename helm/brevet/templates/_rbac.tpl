{{/*
A role and its binding. Takes a part and rules; and optionally namespace (default: the whole cluster), suffix, and
subjects (default: the part's service account).
*/}}
{{- define "brevet.grant" -}}
{{- if .root.Values.rbac.create -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $metadata := dict "name" (print (include "brevet.clusterName" .) (.suffix | default "")) "labels" (include "brevet.labels" . | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end -}}
{{- $account := dict "kind" "ServiceAccount" "name" (include "brevet.name" .) "namespace" .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects: {{- .subjects | default (list $account) | toYaml | nindent 2 }}
{{- end -}}
{{- end -}}

{{- define "brevet.rules.projector" -}}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch, patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end -}}

{{- define "brevet.rules.gate" -}}
- {apiGroups: [""], resources: [users, groups, serviceaccounts], verbs: [impersonate]}
- apiGroups: [authentication.k8s.io]
  verbs: [impersonate]
  resources:
    - uids
    - userextras/authentication.kubernetes.io/credential-id
    - userextras/brevet.dev/target
    - userextras/brevet.dev/trust
    - userextras/brevet.dev/subject
    - userextras/brevet.dev/state
    - userextras/brevet.dev/impersonator
    - userextras/brevet.dev/impersonator-credential-id
    - userextras/brevet.dev/gate
    {{- range .Values.gate.userExtras }}
    - {{ printf "userextras/%s" . | quote }}
    {{- end }}
{{- end -}}

{{/* Takes the approver's config. It may approve only for the signers that its rules name, and sign only for its own. */}}
{{- define "brevet.rules.approver" -}}
{{- $signers := list -}}
{{- range .rules }}{{ $signers = concat $signers .signers }}{{ end -}}
{{- with .signer }}{{ $signers = append $signers .name }}{{ end -}}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: {{ uniq $signers | toJson }}, verbs: [approve]}
{{- with .signer }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/status], verbs: [update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [{{ quote .name }}], verbs: [sign]}
{{- end }}
{{- end -}}

{{- define "brevet.rules.cert" -}}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
{{- end -}}
