# Settings of `cbpfprof agent`. Each flag in `cbpfprof agent --help` is a key here.
# Apply a change with `systemctl reload cbpfprof`.
# Every user can read this file. Put secrets in `environment` beside it, with mode 600:
#   CBPFPROF_HEADER="Authorization: Bearer ..."

store: /var/lib/cbpfprof
retention: 7d
store-size: 1G

# Add heap for the memory of Go services, and of native ones that have the sampler preloaded.
#collect: cpu
#freq: 19
#interval: 10s
#label:
#  - env=prod

#push-pyroscope: http://localhost:4040
#push-otlp: http://localhost:4318

# An address beyond loopback also needs token-file.
#listen: 127.0.0.1:7071
