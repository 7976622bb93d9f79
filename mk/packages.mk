# Every step that runs a tool waits for `packages`, which looks for what the goals need.

.PHONY: packages deps

groups_run := build
groups_unit := build unit
groups_e2e := build e2e deb image
groups_test := $(groups_unit) $(groups_e2e)
groups_test-receivers := $(groups_e2e)
groups_soak := build e2e
groups_test-arm64 := build arm64 cross
groups_test-node := build e2e image guests
groups_test-guests := $(groups_e2e) guests
groups_test-kernels := build guests arm64 cross
groups_deb := build deb
groups_image := build image
groups_fuzz := build fuzz
groups_bench := build bench
groups_lint := build lint
groups_fmt := lint
groups_deps := build unit e2e deb image bench lint fuzz
GROUPS_TO_INSTALL := $(sort $(foreach goal,$(MAKECMDGOALS),$(groups_$(goal))))

# The distribution's pytest is for its own Python, which need not be the first on PATH.
PYTHON ?= /usr/bin/python3
CLANG ?= clang
BPFTOOL ?= $(shell scripts/packages bpftool)

packages:
	@PYTHON='$(PYTHON)' scripts/packages \
		$(if $(GROUPS_TO_INSTALL),install $(GROUPS_TO_INSTALL),check build) $(if $(CROSS),$(DEBIAN_ARCH))

ifdef CROSS
packages: $(SYSROOT_STAMP)

$(SYSROOT_STAMP):
	$(call step,UNPACK,$(SYSROOT)) scripts/sysroot $(DEBIAN_ARCH) $(SYSROOT) $(SYSROOT_PACKAGES)
	@touch $@
endif

deps: packages ## install the packages for every target (Debian and Ubuntu)
