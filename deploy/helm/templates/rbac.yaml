{{- if eq .Values.pods.source "api" }}
{{- $role := printf "%s:%s" .Release.Namespace (include "cbpfprof.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cbpfprof.metadata" . | nindent 2 }}
---
# The agent asks only for its node's pods, but a role cannot be narrowed to a node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "cbpfprof.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels:
    {{- include "cbpfprof.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cbpfprof.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
