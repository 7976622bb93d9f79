# The architecture to build for. Another than this machine's takes a cross compiler and a sysroot.

HOST_ARCH := $(shell uname -m)
ARCH ?= $(HOST_ARCH)
TRIPLET := $(patsubst arm64,aarch64,$(patsubst amd64,x86_64,$(ARCH:x86=x86_64)))-linux-gnu
ARCH_NAME := $(patsubst aarch64,arm64,$(TRIPLET:-linux-gnu=))
ARCH_NAMES := x86_64 arm64
ifeq ($(filter $(ARCH_NAMES),$(ARCH_NAME)),)
$(error ARCH is x86_64 or aarch64, not "$(ARCH)")
endif
BPF_ARCH := $(ARCH_NAME:x86_64=x86)
DEBIAN_ARCH := $(ARCH_NAME:x86_64=amd64)

# $(call for_arch,FILES) drops the files that are named for another architecture. Those of elf/
# stay, since a profile can be named on any machine.
for_arch = $(sort $(filter userspace/elf/%,$1) \
	$(filter-out $(patsubst %,\%_%.c,$(filter-out $(ARCH_NAME),$(ARCH_NAMES))),$1))

# char is unsigned on arm64.
ARCH_FLAGS := $(if $(filter arm64,$(ARCH_NAME)),-fsigned-char)

ifeq ($(TRIPLET),$(HOST_ARCH)-linux-gnu)
BUILD ?= build
else
BUILD ?= build/$(ARCH_NAME)
SYSROOT ?= $(BUILD)/sysroot
CROSS := $(TRIPLET)-
ifeq ($(origin CC),default)
CC := $(CROSS)gcc
endif
ARCH_FLAGS += --sysroot=$(abspath $(SYSROOT))
ARCH_LIBS := --sysroot=$(abspath $(SYSROOT))
SYSROOT_PACKAGES := $(sort $(shell awk '$$1 ~ /^(build|unit)$$/ && $$2 ~ /^header:/ { print $$3 }' \
	mk/packages.txt))
SYSROOT_STAMP := $(SYSROOT)/.has-$(firstword $(shell echo $(SYSROOT_PACKAGES) | cksum))
endif
