apiVersion: v2
name: cbpfprof
description: An always-on eBPF CPU profiler on every node
type: application
version: 0.1.0
appVersion: 0.1.0
# The first version with securityContext.appArmorProfile.
kubeVersion: ">=1.30.0-0"
