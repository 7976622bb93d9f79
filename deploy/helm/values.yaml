image:
  repository: cbpfprof  # where you copied the result of `make image`
  tag: ""               # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: []       # names

# Nodes with Debian's or Ubuntu's kernel.perf_event_paranoid of 3 or 4 can need [SYS_ADMIN].
# Linux 5.10 needs [SYS_RESOURCE], to raise the limit on locked memory.
extraCapabilities: []

# The default profile of CRI-O 1.30 to 1.35.0 refuses perf events to PERFMON. There, set the type to
# Unconfined, or to Localhost with a localhostProfile that allows bpf and perf_event_open.
seccompProfile:
  type: RuntimeDefault

store:
  enabled: true
  hostPath: /var/lib/cbpfprof
  retention: 7d
  size: 1G

push:
  pyroscope: ""    # URL
  otlp: ""         # URL
  caConfigMap: ""  # a ConfigMap whose ca.crt replaces the image's certificates

# The streams to keep: cpu, off-cpu, heap. On nodes older than Linux 6.6, the heaps of native
# programs can need extraCapabilities: [SYS_ADMIN]. Those of Go programs never do.
collect: [cpu]

labels: {}         # added to every sample, such as {cluster: east}
extraArgs: []      # any other flag of `cbpfprof agent`, such as [--freq=49, --heap-interval=5m]

# A Secret whose keys become variables: CBPFPROF_HEADER, or a CBPFPROF_PUSH_* URL with a password.
# Secrets do not belong in arguments, which every user of the node can read.
envSecret: ""

http:
  address: 0.0.0.0    # "[::]" where pods have only IPv6
  port: 7071
  requireToken: true  # false gives the node's profiles to whoever can reach the pod
  tokenSecret: ""     # a Secret with the key `token`; if empty, the chart makes a random one

pods:
  # Where the names of pods come from. `logs` reads the names of the kubelet's links and needs no
  # RBAC. `api` watches the API server, and may list every pod of the cluster. Or `none`.
  source: logs
  logFolder: /var/log/containers

resources:
  # Memory grows with the node's CPUs. 64Mi is too little for 256 of them: request 256Mi there.
  requests: {cpu: 10m, memory: 64Mi}
  # Room for the worker, which reads a large program's DWARF once.
  limits: {cpu: "1", memory: 1Gi}

hostNetwork: false
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podAnnotations: {}
