# `make help` lists the targets. To add a library or a tool, add a row to mk/packages.txt.

VERSION := 0.1.0

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
ifneq ($(filter clean,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all run clean help

# $(call step,LABEL,FILE) starts a command that shows as one short line, unless V=1.
step = @mkdir -p $(@D); $(if $(V),set -x,printf '  %-7s %s\n' $1 $2);
files = $(sort $(shell find $1 -name '$2' 2>/dev/null))

PROGRAM = $(BUILD)/cbpfprof

include mk/arch.mk

all: $(PROGRAM) ## build build/cbpfprof, and install nothing

include mk/packages.mk mk/build.mk mk/test.mk mk/fuzz.mk mk/lint.mk mk/deploy.mk
include mk/preload.mk
include mk/guests.mk
include mk/soak.mk
include mk/oracle.mk
include mk/arm64.mk
include mk/node.mk
include mk/go.mk

run: $(PROGRAM) ## profile this machine for a few seconds
	@scripts/demo $(PROGRAM) $(BUILD)/demo.pb.gz

clean: ## remove everything that was built
	rm -rf $(BUILD) compile_commands.json

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z_.0-9-]+:.*## / { printf "  %-22s %s\n", $$1, $$2 }' \
		Makefile mk/*.mk
	@echo
	@echo 'run, test, unit, e2e, bench, lint, fmt, deb and image install the packages that they lack.'
	@echo 'Variables: BUILD, CC, CFLAGS, LDFLAGS, CLANG, BPFTOOL, ARCH; V=1 shows the commands.'
	@echo 'ARCH=aarch64 on x86-64 builds in build/arm64, against packages that it unpacks in SYSROOT.'
	@echo 'KERNEL_UNWIND=0 builds without the in-kernel table walk; userspace finishes those stacks.'
