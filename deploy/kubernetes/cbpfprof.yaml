# Made from deploy/helm by `make manifest`. Set the image in your copy, apply it, and then give the
# pods the token that they wait for:
#   openssl rand -hex 32 |
#     kubectl -n cbpfprof create secret generic cbpfprof-token --from-file=token=/dev/stdin
# Nodes whose kernel.perf_event_paranoid is 3 or 4 can need SYS_ADMIN: see docs/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: cbpfprof
  labels:
    pod-security.kubernetes.io/enforce: privileged  # no other level allows hostPID
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cbpfprof
  namespace: "cbpfprof"
  labels:
    app.kubernetes.io/name: cbpfprof
    app.kubernetes.io/instance: "cbpfprof"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cbpfprof
      app.kubernetes.io/instance: "cbpfprof"
  updateStrategy:
    rollingUpdate:
      maxSurge: 0  # a store takes one agent at a time
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cbpfprof
        app.kubernetes.io/instance: "cbpfprof"
    spec:
      hostPID: true  # the agent samples only its own PID namespace
      enableServiceLinks: false  # a Service named cbpfprof would set CBPFPROF_* variables
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "cbpfprof:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - "--listen=0.0.0.0:7071"
            - --token-file=/etc/cbpfprof/http/token
            - --store=/var/lib/cbpfprof
            - "--retention=7d"
            - "--store-size=1G"
            - --pod-logs=/var/log/containers
          env:
            - name: CBPFPROF_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 7071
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
            limits:
              cpu: "1"
              memory: 1Gi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsUser: 0  # Kubernetes gives added capabilities to no other user
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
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
          volumeMounts:
            - {name: downloads, mountPath: /root/.cache}
            - {name: store, mountPath: /var/lib/cbpfprof}
            - {name: pod-names, mountPath: /var/log/containers, readOnly: true}
            - {name: token, mountPath: /etc/cbpfprof/http, readOnly: true}
      volumes:
        - name: downloads  # debug files, if DEBUGINFOD_URLS is set
          emptyDir: {}
        - name: store  # the history outlives the pod
          hostPath: {path: "/var/lib/cbpfprof", type: DirectoryOrCreate}
        - name: pod-names  # only links: the logs that they lead to are not mounted
          hostPath: {path: "/var/log/containers", type: Directory}
        - name: token
          secret: {secretName: "cbpfprof-token", defaultMode: 256}
