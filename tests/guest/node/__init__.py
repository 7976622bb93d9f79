"""The chart on a real Kubernetes node, which is a guest. See docs/kubernetes.md."""
