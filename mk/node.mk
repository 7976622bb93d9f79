# The chart on a real Kubernetes node, which is a guest; docs/kubernetes.md has the details.

.PHONY: test-node

test-node: $(if $(shell command -v micromamba),$(KUBERNETES)/bin/kubelet)
test-node: image ## run the chart on a Kubernetes node in QEMU (by micromamba)
	@scripts/as-root env PATH="$$PATH:$(abspath $(KUBERNETES))/bin" PYTHONPATH=tests/e2e \
		CBPFPROF_IMAGE=$(abspath $(IMAGE)) GUESTS=$(abspath $(GUESTS)) \
		DEBIAN_MIRROR='$(DEBIAN_MIRROR)' \
		$(PYTHON) -B -m pytest -v -raP --tb=short tests/guest/node $(if $(K),-k '$(K)')
