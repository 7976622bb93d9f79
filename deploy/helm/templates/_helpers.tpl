{{- define "cbpfprof.name" -}}
{{- $name := ternary .Release.Name (printf "%s-cbpfprof" .Release.Name) (contains "cbpfprof" .Release.Name) -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{- define "cbpfprof.labels" -}}
app.kubernetes.io/name: cbpfprof
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cbpfprof.metadata" -}}
name: {{ include "cbpfprof.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cbpfprof.labels" . | nindent 2 }}
{{- end }}

{{- define "cbpfprof.tokenSecret" -}}
{{- .Values.http.tokenSecret | default (printf "%s-token" (include "cbpfprof.name" .)) -}}
{{- end }}
