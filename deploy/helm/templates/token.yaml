{{- if and .Values.http.requireToken (not .Values.http.tokenSecret) }}
{{- $name := include "cbpfprof.tokenSecret" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cbpfprof.labels" . | nindent 4 }}
data:
  {{- /* An upgrade keeps the token that scrapers already have. */}}
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $installed | quote }}
{{- end }}
