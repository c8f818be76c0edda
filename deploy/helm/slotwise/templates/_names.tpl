{{- define "slotwise.selector" -}}
app.kubernetes.io/name: slotwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "slotwise.labels" -}}
{{ include "slotwise.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Short enough for a StatefulSet's revision label, with -controller after it. */}}
{{- define "slotwise.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}
