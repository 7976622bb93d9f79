# libFuzzer on every parser. See docs/testing.md.

.PHONY: fuzz fuzz-targets

FUZZ := $(BUILD)/fuzz
FUZZ_SECONDS ?= 600
FUZZ_DATA ?=
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_CHOSEN := $(or $(F),$(FUZZ_NAMES))
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link \
	-fno-sanitize-recover=all -fno-omit-frame-pointer
FUZZ_ARCHIVED := $(filter-out %/cli/main.o,$(call objects_in,$(FUZZ)/obj)) \
	$(patsubst %.c,$(FUZZ)/obj/%.o,$(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c)))

$(FUZZ)/obj/%.o: %.c $(BUILD)/flags | packages $(PROTO_HEADERS)
	$(call step,CC-FUZZ,$<) $(CLANG) $(C_FLAGS) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

$(FUZZ)/obj/gen/%.o: $(GEN)/%.c $(BUILD)/flags | $(PROTO_HEADERS)
	$(call step,CC-FUZZ,$<) $(CLANG) $(C_FLAGS) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

$(filter $(FUZZ)/obj/userspace/capture/%,$(FUZZ_ARCHIVED)): | $(SKELETONS)

$(EMBEDDERS:%.c=$(FUZZ)/obj/%.o): $(EMBEDDED)

$(FUZZ)/all.a: $(FUZZ_ARCHIVED) $(BUILD)/inputs
	$(call step,AR,$@) rm -f $@ && $(AR) rcsT $@ $(FUZZ_ARCHIVED)

# Calls that a target takes over.
$(addprefix $(FUZZ)/fuzz_,annotate cfi dwarf elf go replies): FUZZ_WRAPPED := pread companion_open
$(FUZZ)/fuzz_http: FUZZ_WRAPPED := job_start job_cancel
$(FUZZ)/fuzz_perf_data: FUZZ_WRAPPED := recorded_kernel_new debug_path_open late_names_open_file \
	mapped_file_open_vdso

$(FUZZ)/fuzz_%: $(FUZZ)/obj/tests/fuzz/fuzz_%.o $(FUZZ)/obj/tests/fuzz/harness.o $(FUZZ)/all.a
	$(call step,LINK,$@) $(CLANG) -fsanitize=address,undefined,fuzzer $(LDFLAGS) \
		$(FUZZ_WRAPPED:%=-Wl,--wrap=%) -o $@ $^ $(LIBS)

$(FUZZ)/fixtures.made: tests/fuzz/fixtures.sh tests/fuzz/subject.cc | packages
	$(call step,GEN,$(FUZZ)/fixtures) $< $(FUZZ)/fixtures $(FUZZ_DATA) && touch $@

$(FUZZ)/%/seeds.made: $(FUZZ)/fuzz_% $(FUZZ)/fixtures.made
	$(call step,SEEDS,$*) rm -rf $(@D)/seeds $(@D)/tmp && mkdir $(@D)/seeds $(@D)/tmp && \
		TMPDIR=$(abspath $(@D))/tmp $< --make-seeds $(FUZZ)/fixtures $(@D)/seeds && \
		rm -r $(@D)/tmp && touch $@

fuzz-targets: $(FUZZ_CHOSEN:%=$(FUZZ)/%/seeds.made)

fuzz: fuzz-targets ## fuzz each parser for FUZZ_SECONDS of CPU time (600); F=cfi runs one
	@printf '%s\n' $(FUZZ_CHOSEN) | \
		xargs -P $$(nproc) -I NAME tests/fuzz/run.sh $(FUZZ) NAME $(FUZZ_SECONDS) $(FUZZ_OPTIONS)

-include $(FUZZ_ARCHIVED:.o=.d) $(FUZZ_NAMES:%=$(FUZZ)/obj/tests/fuzz/fuzz_%.d)
