# Tests under other kernels, in QEMU; docs/testing.md has the details.

.PHONY: test-guests test-kernels

GUESTS ?= $(BUILD)/guests
KERNELS ?= 5.10 6.1 6.12 $(if $(K),,arm64)
X86_KERNELS = $(filter-out arm64,$(KERNELS))

test-guests: deb ## test under Debian's kernels; KERNELS=5.10 picks one, K=dlopen picks by name
	@[ -z "$(X86_KERNELS)" ] || scripts/as-root env CBPFPROF=$(abspath $(PROGRAM)) CBPFPROF_DEB=$(abspath $(DEB)) \
		GUESTS=$(abspath $(GUESTS)) DEBIAN_MIRROR='$(DEBIAN_MIRROR)' PYTHONPATH=tests:tests/e2e \
		$(PYTHON) -B -m guest.kernels $(if $(K),-k '$(K)') $(if $(STEADY),--steady) $(X86_KERNELS)
	@$(if $(filter arm64,$(KERNELS)),$(MAKE) test-arm64)
	@$(if $(K),,$(if $(filter 6.12,$(KERNELS)),$(MAKE) test-node))

test-kernels: $(PROGRAM) ## load every BPF program and take a stack on each kernel; KERNELS picks
	@$(if $(filter arm64,$(KERNELS)),$(MAKE) ARCH=aarch64 BUILD=$(ARM64_BUILD))
	@scripts/as-root env CBPFPROF_BUILD=$(abspath $(BUILD)) CBPFPROF_KERNELS='$(KERNELS)' \
		GUESTS=$(abspath $(GUESTS)) DEBIAN_MIRROR='$(DEBIAN_MIRROR)' PYTHONPATH=tests:tests/e2e \
		$(PYTHON) -B -m pytest -v tests/guest/loads
