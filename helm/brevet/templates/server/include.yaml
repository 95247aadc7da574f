{{- /*
The ConfigMaps whose *.yaml the config includes, as a JSON list of name (the volume's), folder and source. Brevet reads
files in the order of their paths, so the folders' names put the values' own files first.
After `helm upgrade --reuse-values` from a chart without `include`, that value is missing.
*/ -}}
{{- define "brevet.included" -}}
{{- $include := .Values.include | default dict -}}
{{- $members := empty .Values.config.karmada | ternary "" (dig "membersConfigMap" "brevet-members" $include) -}}
{{- $all := list -}}
{{- if $include.files -}}
  {{- $source := dict "name" (printf "%s-include" (include "brevet.fullname" .)) -}}
  {{- $all = append $all (dict "name" "include" "folder" "/etc/brevet/include" "source" $source) -}}
{{- end -}}
{{- range without ($include.configMaps | default list) $members | uniq | sortAlpha -}}
  {{- /* A ConfigMap's name may be too long for a volume's, or have a dot. */ -}}
  {{- $name := printf "include-%s" (sha256sum . | trunc 12) -}}
  {{- $all = append $all (dict "name" $name "folder" (printf "/etc/brevet/include-from/%s" .) "source" (dict "name" .)) -}}
{{- end -}}
{{- /* `brevet join` makes this one. If the chart owned it, an upgrade could take the members away. */ -}}
{{- with $members -}}
  {{- $all = append $all (dict "name" "members" "folder" "/etc/brevet/members" "source" (dict "name" . "optional" true)) -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{- if and .Values.server.enabled (.Values.include).files -}}
apiVersion: v1
kind: ConfigMap
{{ include "brevet.metadata" (dict "root" . "component" "server" "suffix" "-include") }}
data:
  {{- range $name, $content := .Values.include.files }}
  {{- dict $name (kindIs "string" $content | ternary $content (print (toYaml $content) "\n")) | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
