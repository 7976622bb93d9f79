{{- if not (has .Values.pods.source (list "logs" "api" "none")) }}
{{- fail (printf "pods.source is logs, api or none, not %q" (toString .Values.pods.source)) }}
{{- end }}
{{- $usesApi := eq .Values.pods.source "api" }}
{{- $usesLogs := eq .Values.pods.source "logs" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cbpfprof.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cbpfprof.labels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxSurge: 0  # a store takes one agent at a time
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "cbpfprof.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostPID: true  # the agent samples only its own PID namespace
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false  # a Service named cbpfprof would set CBPFPROF_* variables
      automountServiceAccountToken: {{ $usesApi }}
      {{- if $usesApi }}
      serviceAccountName: {{ include "cbpfprof.name" . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: agent
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - {{ printf "--listen=%s:%v" .Values.http.address .Values.http.port | quote }}
            {{- if .Values.http.requireToken }}
            - --token-file=/etc/cbpfprof/http/token
            {{- else }}
            - --no-token
            {{- end }}
            {{- if .Values.store.enabled }}
            - --store=/var/lib/cbpfprof
            - {{ printf "--retention=%v" .Values.store.retention | quote }}
            - {{ printf "--store-size=%v" .Values.store.size | quote }}
            {{- end }}
            {{- if ne (join "," .Values.collect) "cpu" }}
            - {{ printf "--collect=%s" (join "," .Values.collect) | quote }}
            {{- end }}
            {{- if $usesApi }}
            - --kubernetes-api=in-cluster
            {{- else if $usesLogs }}
            - --pod-logs=/var/log/containers
            {{- end }}
            {{- with .Values.push.pyroscope }}
            - {{ printf "--push-pyroscope=%s" . | quote }}
            {{- end }}
            {{- with .Values.push.otlp }}
            - {{ printf "--push-otlp=%s" . | quote }}
            {{- end }}
            {{- if .Values.push.caConfigMap }}
            - --ca-file=/etc/cbpfprof/ca/ca.crt
            {{- end }}
            {{- range $key, $value := .Values.labels }}
            - {{ printf "--label=%s=%v" $key $value | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- if not .Values.store.enabled }}
            - {name: CBPFPROF_OOM_DIR, value: /root/.cache/oom}
            {{- end }}
            - name: CBPFPROF_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          {{- with .Values.envSecret }}
          envFrom:
            - secretRef:
                name: {{ . | quote }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.http.port }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError  # a failed start shows in the status
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0  # Kubernetes gives added capabilities to no other user
            {{- if not (has "SYS_ADMIN" .Values.extraCapabilities) }}
            allowPrivilegeEscalation: false
            {{- end }}
            readOnlyRootFilesystem: true
            seccompProfile:
              {{- toYaml .Values.seccompProfile | nindent 14 }}
            # The runtimes' default profile and label forbid reading other processes' files.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              add:
                - BPF                 # loads the sampler and its maps
                - PERFMON             # opens a perf event on each CPU; lets BPF read stacks
                - IPC_LOCK            # maps those events' rings, whatever the locked-memory limit
                - SYS_PTRACE          # reads other users' mappings and roots in /proc
                - DAC_READ_SEARCH     # reads binaries that are private to their owner
                - CHECKPOINT_RESTORE  # opens deleted and replaced binaries through map_files
                - SYSLOG              # reads the addresses in /proc/kallsyms
                - SETUID              # runs workers as nobody; opens source maps as their process
                - SETGID              # and in nobody's group
                - KILL                # ends that worker when it hangs
                - SYS_NICE            # keeps collecting on a busy node
                {{- range .Values.extraCapabilities }}
                - {{ . }}
                {{- end }}
          volumeMounts:
            - {name: downloads, mountPath: /root/.cache}
            {{- if .Values.store.enabled }}
            - {name: store, mountPath: /var/lib/cbpfprof}
            {{- end }}
            {{- if $usesLogs }}
            - {name: pod-names, mountPath: /var/log/containers, readOnly: true}
            {{- end }}
            {{- if .Values.http.requireToken }}
            - {name: token, mountPath: /etc/cbpfprof/http, readOnly: true}
            {{- end }}
            {{- if .Values.push.caConfigMap }}
            - {name: ca, mountPath: /etc/cbpfprof/ca, readOnly: true}
            {{- end }}
      volumes:
        - name: downloads  # debug files, if DEBUGINFOD_URLS is set
          emptyDir: {}
        {{- if .Values.store.enabled }}
        - name: store  # the history outlives the pod
          hostPath: {path: {{ .Values.store.hostPath | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if $usesLogs }}
        - name: pod-names  # only links: the logs that they lead to are not mounted
          hostPath: {path: {{ .Values.pods.logFolder | quote }}, type: Directory}
        {{- end }}
        {{- if .Values.http.requireToken }}
        - name: token
          secret: {secretName: {{ include "cbpfprof.tokenSecret" . | quote }}, defaultMode: 256}
        {{- end }}
        {{- with .Values.push.caConfigMap }}
        - name: ca
          configMap: {name: {{ . | quote }}}
        {{- end }}
