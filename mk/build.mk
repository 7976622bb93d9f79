# The BPF objects, the generated code and the program.

GEN := $(BUILD)/gen
PRELOAD := $(GEN)/libcbpfprof-heap.so

SOURCES := $(call for_arch,$(call files,userspace,*.c))
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
PROTOS := $(wildcard proto/*.proto)
WALKER_SOURCE := bpf/runtime/walker.bpf.c
WALKERS := $(patsubst bpf/runtime/%/walk.h,%,$(wildcard bpf/runtime/*/walk.h))
SKELETONS := $(BPF_SOURCES:bpf/%.bpf.c=$(GEN)/%.skel.h) $(GEN)/walkers.skel.h
PROTO_HEADERS := $(PROTOS:proto/%.proto=$(GEN)/%.pb-c.h)

# $(call objects_in,FOLDER): the program's objects, for one way of compiling it.
objects_in = $(SOURCES:%.c=$1/%.o) $(PROTOS:proto/%.proto=$1/gen/%.pb-c.o)
OBJECTS := $(call objects_in,$(BUILD)/obj)

# 0 leaves the table walk out of the BPF program: userspace then finishes those stacks.
KERNEL_UNWIND ?= 1
ifeq ($(filter 0 1,$(KERNEL_UNWIND)),)
$(error KERNEL_UNWIND is 0 or 1, not "$(KERNEL_UNWIND)")
endif
OPTIONS := -DKERNEL_UNWIND=$(KERNEL_UNWIND)

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wstrict-prototypes -Wvla
C_FLAGS := -std=gnu11 -D_GNU_SOURCE -DCBPFPROF_VERSION='"$(VERSION)"' $(OPTIONS) \
	-Iuserspace -Ibpf -I$(GEN) $(WARNINGS) $(ARCH_FLAGS)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection \
	$(if $(filter -O0,$(CFLAGS)),,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
RELEASE_FLAGS := $(C_FLAGS) $(HARDENING) -fno-omit-frame-pointer -ffunction-sections \
	-fdata-sections $(CPPFLAGS) $(CFLAGS)
LINK_FLAGS := -pie -Wl,--as-needed,--gc-sections,-z,relro,-z,now,-z,noexecstack $(LDFLAGS)
LIBS := $(shell awk '$$1 == "build" { print $$4 }' mk/packages.txt) -lm -lpthread $(ARCH_LIBS) $(LDLIBS)
BPF_FLAGS := -target bpf -mcpu=v2 -O2 -g -Wall -Wextra -Ibpf -Ivendor -D__TARGET_ARCH_$(BPF_ARCH) \
	$(OPTIONS)

# $(call remember,FILE,TEXT) touches FILE when TEXT changes, so that a rule can depend on a value.
remember = mkdir -p $(dir $1); echo '$(subst ',,$2)' | cmp -s - $1 || echo '$(subst ',,$2)' >$1

.PHONY: always
$(BUILD)/flags: always
	@$(call remember,$@,$(CC) $(CLANG) $(RELEASE_FLAGS) $(BPF_FLAGS) $(LINK_FLAGS))
$(BUILD)/inputs: always
	@$(call remember,$@,$(SOURCES) $(PROTOS) $(LIBS))

$(PROGRAM): $(OBJECTS) $(BUILD)/inputs
	$(call step,LINK,$@) $(CC) $(CFLAGS) $(LINK_FLAGS) -o $@ $(OBJECTS) $(LIBS)

$(BUILD)/obj/%.o: %.c $(BUILD)/flags | packages $(PROTO_HEADERS)
	$(call step,CC,$<) $(CC) $(RELEASE_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/gen/%.o: $(GEN)/%.c $(BUILD)/flags | $(PROTO_HEADERS)
	$(call step,CC,$<) $(CC) $(RELEASE_FLAGS) -MMD -MP -c -o $@ $<

$(filter $(BUILD)/obj/userspace/capture/%,$(OBJECTS)): | $(SKELETONS)

# The compiler's dependency files do not name what base/embed.h includes.
ASSETS := $(wildcard userspace/*/assets/*)
VIEWER_MODULES := $(sort $(filter userspace/viewer/assets/%.js,$(ASSETS)))
VIEWER_STYLES := $(sort $(filter userspace/viewer/assets/%.css,$(ASSETS)))
EMBEDDERS := $(shell grep -l '^EMBED' $(SOURCES))
EMBEDDED := $(ASSETS) $(GEN)/viewer.js $(GEN)/viewer.css $(GEN)/viewer.csp $(GEN)/flame.js \
	$(PRELOAD)

$(EMBEDDERS:%.c=$(BUILD)/obj/%.o): $(EMBEDDED)

$(BUILD)/modules: always
	@$(call remember,$@,$(VIEWER_MODULES) $(VIEWER_STYLES))

$(GEN)/viewer.js: $(VIEWER_MODULES) $(BUILD)/modules scripts/join-modules
	$(call step,GEN,$@) scripts/join-modules $(VIEWER_MODULES) >$@

$(GEN)/flame.js: userspace/format/assets/flame.js userspace/viewer/assets/search.js scripts/join-modules
	$(call step,GEN,$@) scripts/join-modules $(filter %.js,$^) >$@

$(GEN)/viewer.css: $(VIEWER_STYLES) $(BUILD)/modules
	$(call step,GEN,$@) cat $(VIEWER_STYLES) >$@

# $(call csp_hash,FILE) is what a Content-Security-Policy admits that inline text by.
csp_hash = 'sha256-$$(sha256sum <$1 | cut -c1-64 | tr a-f A-F | basenc -d --base16 | base64)'

$(GEN)/viewer.csp: $(GEN)/viewer.js $(GEN)/viewer.css
	$(call step,GEN,$@) printf %s "script-src $(call csp_hash,$(GEN)/viewer.js); \
		style-src $(call csp_hash,$(GEN)/viewer.css)" | tr -d '\t' >$@

$(BUILD)/bpf/%.debug.o: bpf/%.bpf.c $(BUILD)/flags | packages
	$(call step,BPF,$<) $(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

# $(call walker_flags,FOLDER)
walker_flags = $(BPF_FLAGS) -DWALKER_HEADER='"runtime/$1/walk.h"'

$(WALKERS:%=$(BUILD)/bpf/%_walker.debug.o): $(BUILD)/bpf/%_walker.debug.o: $(WALKER_SOURCE) \
		$(BUILD)/flags | packages
	$(call step,BPF,bpf/runtime/$*) $(CLANG) $(call walker_flags,$*) -MMD -MP -c -o $@ $<

$(BUILD)/walkers: always
	@$(call remember,$@,$(WALKERS))

$(GEN)/walkers.skel.h: $(WALKERS:%=$(GEN)/%_walker.skel.h) $(BUILD)/walkers
	$(call step,GEN,$@) cat $(filter %.h,$^) </dev/null >$@

# bpftool's linker keeps the BTF and drops the DWARF.
$(BUILD)/bpf/%.bpf.o: $(BUILD)/bpf/%.debug.o
	$(call step,STRIP,$@) $(BPFTOOL) gen object $@ $<

$(GEN)/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(call step,GEN,$@) $(BPFTOOL) gen skeleton $< name $*_bpf >$@

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: proto/%.proto | packages
	$(call step,GEN,$(GEN)/$*.pb-c.c) protoc-c --proto_path=proto --c_out=$(GEN) $<

-include $(OBJECTS:.o=.d) $(BPF_SOURCES:bpf/%.bpf.c=$(BUILD)/bpf/%.debug.d) \
	$(WALKERS:%=$(BUILD)/bpf/%_walker.debug.d)
