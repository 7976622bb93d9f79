# Unit tests, end-to-end tests and benchmarks.

.PHONY: recordings test unit e2e test-browsers test-heap test-receivers test-runtimes bench

SANITIZED := $(BUILD)/sanitized
SANITIZER_FLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer
UNIT_SOURCES := $(call for_arch,$(wildcard tests/unit/*.c))
UNIT_NAMES := $(patsubst tests/unit/test_%.c,%,$(filter tests/unit/test_%,$(UNIT_SOURCES)))
UNIT_NAMES += recordings_foreign runtime_dotnet_foreign
UNIT_PROGRAMS := $(addprefix $(BUILD)/unit/test_,$(or $(T),$(UNIT_NAMES)))
UNIT_ARCHIVED := $(filter-out %/cli/main.o,$(call objects_in,$(SANITIZED))) \
	$(patsubst %.c,$(SANITIZED)/%.o,$(filter-out tests/unit/test_%,$(UNIT_SOURCES)))

$(SANITIZED)/%.o: %.c $(BUILD)/flags | packages $(PROTO_HEADERS)
	$(call step,CC-SAN,$<) $(CC) $(C_FLAGS) $(SANITIZER_FLAGS) -MMD -MP -c -o $@ $<

$(SANITIZED)/gen/%.o: $(GEN)/%.c $(BUILD)/flags | $(PROTO_HEADERS)
	$(call step,CC-SAN,$<) $(CC) $(C_FLAGS) $(SANITIZER_FLAGS) -MMD -MP -c -o $@ $<

$(filter $(SANITIZED)/userspace/capture/%,$(UNIT_ARCHIVED)): | $(SKELETONS)

$(EMBEDDERS:%.c=$(SANITIZED)/%.o): $(EMBEDDED)

# A thin archive tells apart objects of the same name in different folders.
$(SANITIZED)/all.a: $(UNIT_ARCHIVED) $(BUILD)/inputs
	$(call step,AR,$@) rm -f $@ && $(AR) rcsT $@ $(UNIT_ARCHIVED)

LINK_UNIT = $(call step,LINK,$@) $(CC) $(SANITIZER_FLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka -ldw

$(BUILD)/unit/test_%: $(SANITIZED)/tests/unit/test_%.o $(SANITIZED)/all.a
	$(LINK_UNIT)

$(BUILD)/unit/test_instruction_x86_64: LIBS += $(if $(wildcard /usr/include/Zydis/Zydis.h),-lZydis)

# The recordings of the other architecture are replayed by the runtimes' code as built for that one.
REPLAYER := tests/fuzz/pieces.c tests/fuzz/runtime_input.c tests/fuzz/stack_input.c
FOREIGN := $(BUILD)/foreign
FOREIGN_OBJECTS := $(patsubst %.c,$(FOREIGN)/%.o,tests/unit/test_recordings.c $(REPLAYER) \
	userspace/unwind/replay.c userspace/unwind/trace/instruction_$(filter-out $(ARCH_NAME),$(ARCH_NAMES)).c \
	$(wildcard $(WALKERS:%=userspace/runtime/%/*.c)))

$(FOREIGN)/%.o: %.c $(BUILD)/flags | packages $(PROTO_HEADERS)
	$(call step,CC-SAN,$<) $(CC) $(C_FLAGS) $(SANITIZER_FLAGS) -MMD -MP -c -o $@ $< \
		-D__TARGET_ARCH_$(filter-out $(BPF_ARCH),x86 arm64)

$(BUILD)/unit/test_recordings: $(SANITIZED)/tests/unit/test_recordings.o \
		$(REPLAYER:%.c=$(SANITIZED)/%.o) $(SANITIZED)/all.a
	$(LINK_UNIT)

$(BUILD)/unit/test_recordings_foreign: $(sort $(FOREIGN_OBJECTS)) $(SANITIZED)/all.a
	$(LINK_UNIT)

$(BUILD)/unit/test_runtime_dotnet_foreign: $(FOREIGN)/tests/unit/test_runtime_dotnet.o \
		$(filter $(FOREIGN)/userspace/%,$(sort $(FOREIGN_OBJECTS))) $(SANITIZED)/all.a
	$(LINK_UNIT)

$(BUILD)/record-runtime: $(patsubst %.c,$(BUILD)/obj/%.o,tests/recorder/record_runtime.c $(REPLAYER)) \
		$(filter-out %/cli/main.o,$(OBJECTS))
	$(call step,LINK,$@) $(CC) $(LINK_FLAGS) -o $@ $^ $(LIBS)

recordings: $(BUILD)/record-runtime ## record the runtimes' memory anew, as fixtures; K=perl picks by name
	@$(MAKE) ARCH=aarch64 BUILD=$(ARM64_BUILD) $(ARM64_BUILD)/record-runtime
	@CBPFPROF_BUILD=$(abspath $(BUILD)) CBPFPROF_RUNTIMES=$(abspath $(RUNTIMES)) GUESTS=$(abspath $(GUESTS)) \
		DEBIAN_MIRROR='$(DEBIAN_MIRROR)' PYTHONPATH=tests:tests/e2e $(PYTHON) -B -m recorder '$(K)'

# These test base/, which needs no other folder, so they give a result before the rest is compiled.
BASE_UNIT_PROGRAMS := $(addprefix $(BUILD)/unit/test_,cursor duration file id_list intern pattern \
	text time_text u64_map)

$(BASE_UNIT_PROGRAMS): $(BUILD)/unit/test_%: $(SANITIZED)/tests/unit/test_%.o \
		$(filter $(SANITIZED)/userspace/base/%,$(UNIT_ARCHIVED))
	$(LINK_UNIT)

# Installing these would start php-fpm as a service, and reconfigure an Apache that is in use.
PHP_SERVERS := $(BUILD)/php-servers

$(PHP_SERVERS): | packages
	$(call step,UNPACK,php-servers) scripts/unpack-php-servers $@ || \
		echo "php-fpm and mod_php were not unpacked" >&2

# Installing these would start nginx, and replace luajit with luajit2.
LUA_PACKAGES := $(BUILD)/lua-packages

$(LUA_PACKAGES): | packages
	$(call step,UNPACK,lua-packages) scripts/unpack-packages $@ nginx libnginx-mod-http-lua \
		libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache libpcre3 luajit2 \
		libluajit2-5.1-2 libluajit2-5.1-common lua5.4 || echo "nginx and Lua were not unpacked" >&2

test e2e test-runtimes: $(PHP_SERVERS) $(LUA_PACKAGES)

RUN_UNIT = scripts/run-unit-tests $(UNIT_PROGRAMS)
RUN_E2E = CBPFPROF=$(abspath $(PROGRAM)) $(PYTHON) -B -m pytest tests/e2e $(if $(K),-k '$(K)')

test: $(UNIT_PROGRAMS) $(PROGRAM) ## run the unit tests, then the end-to-end tests
	@status=0; $(RUN_UNIT) || status=1; $(RUN_E2E) || status=1; exit $$status

unit: $(if $(T),$(UNIT_PROGRAMS),$(BASE_UNIT_PROGRAMS))
unit: ## run the unit tests under ASan and UBSan; T=cursor runs test_cursor.c
	@scripts/run-unit-tests $(filter $(BUILD)/unit/%,$^)
	@$(if $(T),,$(MAKE) unit T='$(filter-out $(^:$(BUILD)/unit/test_%=%),$(UNIT_NAMES))')

e2e: $(PROGRAM) ## run the end-to-end tests (most need root); K=dlopen picks by name
	@$(RUN_E2E)

test-browsers: K = firefox
test-browsers: $(PROGRAM) ## run every test of a page in Firefox; make test runs a part of them
	@CBPFPROF_ALL_BROWSERS=1 $(RUN_E2E)

test-heap: K = test_heap
test-heap: $(PROGRAM) ## run every test of heap profiles; make test runs the quick ones
	@CBPFPROF_ALL_HEAP=1 $(RUN_E2E)

KUBERNETES := $(BUILD)/kubernetes
KUBERNETES_PACKAGES := etcd kubernetes-server kubernetes-node kubernetes-client kubernetes-helm
RECEIVER_TESTS := kubernetes or parca or pyroscope or libcurl or helm or chart
OLD_LIBCURL := $(BUILD)/libcurl-7.81/lib

$(OLD_LIBCURL)/libcurl.so.4:
	$(call step,CONDA,libcurl) rm -rf $(dir $(@D)) && micromamba create -q -y \
		-p $(abspath $(dir $(@D))) --override-channels -c conda-forge libcurl=7.81

$(KUBERNETES)/bin/kubelet:
	$(call step,CONDA,kubernetes) rm -rf $(KUBERNETES) && micromamba create -q -y \
		-p $(abspath $(KUBERNETES)) --override-channels -c conda-forge $(KUBERNETES_PACKAGES)

test-receivers: $(if $(shell command -v micromamba),$(KUBERNETES)/bin/kubelet $(OLD_LIBCURL)/libcurl.so.4)
test-receivers: K = $(RECEIVER_TESTS)
test-receivers: $(PROGRAM) ## test against Kubernetes (by micromamba), and parca and pyroscope on PATH
	@PATH="$$PATH:$(abspath $(KUBERNETES))/bin" CBPFPROF_OLD_LIBCURL=$(realpath $(OLD_LIBCURL)) $(RUN_E2E)

RUNTIMES ?= $(BUILD)/runtimes
RUNTIME_VERSIONS := $(addprefix python-3.,8 9 10 11 12 13 13t 14 14t 15) php-7.4 $(addprefix php-8.,0 1 5) \
	$(addprefix nodejs-,18 20 22 24 25 26) $(addprefix openjdk-,8 11 17 21 25) \
	$(addprefix ruby-3.,1 2 3 4) ruby-4.0 $(addprefix perl-5.,26 32 44) $(addprefix dotnet-,8 9 10) \
	$(addprefix erlang-,25 26 27 28 29) elixir-1.19 luajit-2.1 luajit-openresty

# What conda-forge calls them, where that is not NAME=VERSION.
CONDA_python-3.13t := python-freethreading=3.13
CONDA_python-3.14t := python-freethreading=3.14
CONDA_dotnet-8 := dotnet-sdk=8 dotnet-aspnetcore=8
CONDA_dotnet-9 := dotnet-aspnetcore=9
CONDA_dotnet-10 := dotnet-aspnetcore=10
CONDA_luajit-openresty := luajit-openresty

$(RUNTIMES)/%/conda-meta/history:
	$(call step,CONDA,$*) rm -rf $(RUNTIMES)/$* && micromamba create -q -y \
		-p $(abspath $(RUNTIMES))/$* --override-channels -c conda-forge $(or $(CONDA_$*),$(subst -,=,$*))

test-runtimes: $(RUNTIME_VERSIONS:%=$(RUNTIMES)/%/conda-meta/history)
test-runtimes: K = test_runtime_
test-runtimes: $(PROGRAM) ## test every supported version of each runtime (by micromamba)
	@CBPFPROF_RUNTIMES=$(abspath $(RUNTIMES)) $(RUN_E2E)

INFERNO_VERSION := 0.12.8
INFERNO := $(BUILD)/inferno/bin/inferno-flamegraph

# Where Inferno cannot be built, what compares with it is skipped.
$(INFERNO):
	$(call step,CARGO,inferno) if found=$$(command -v $(@F)); then ln -sf "$$found" $@; else \
		cargo install -q --locked --root $(BUILD)/inferno --bin $(@F) inferno@$(INFERNO_VERSION) || \
		echo "Inferno was not installed" >&2; fi

bench: $(if $(filter flame_graph,$(or $(B),flame_graph)),$(INFERNO))
bench: $(PROGRAM) ## measure against the targets; B=startup runs one benchmark
	@scripts/as-root env CBPFPROF=$(abspath $(PROGRAM)) CBPFPROF_RUNTIMES=$(abspath $(RUNTIMES)) \
		PYTHONPATH=tests:tests/e2e $(PYTHON) -B -m bench $(B)

-include $(UNIT_ARCHIVED:.o=.d) $(UNIT_NAMES:%=$(SANITIZED)/tests/unit/test_%.d) \
	$(FOREIGN_OBJECTS:.o=.d) $(REPLAYER:%.c=$(SANITIZED)/%.d) $(REPLAYER:%.c=$(BUILD)/obj/%.d) \
	$(BUILD)/obj/tests/recorder/record_runtime.d $(FOREIGN)/tests/unit/test_runtime_dotnet.d
