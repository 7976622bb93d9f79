# Tests of the cross build for arm64, in a guest. See docs/arm64.md.

.PHONY: test-arm64 arm64-programs

ARM64_BUILD := $(BUILD)/arm64
ARM64_UNIT_TESTS := cfi_oracle traced_rules

# Sanitizers would make these too slow under emulation.
$(BUILD)/plain/test_%: $(BUILD)/obj/tests/unit/test_%.o $(filter-out %/cli/main.o,$(OBJECTS))
	$(call step,LINK,$@) $(CC) $(LINK_FLAGS) -o $@ $^ $(LIBS) -lcmocka

arm64-programs: $(PROGRAM) $(ARM64_UNIT_TESTS:%=$(BUILD)/plain/test_%)

test-arm64: | packages ## cross-build for arm64 and test that in a guest; K=leaf picks by name
	@$(MAKE) ARCH=aarch64 BUILD=$(ARM64_BUILD) arm64-programs
	@CBPFPROF=$(abspath $(ARM64_BUILD))/cbpfprof GUESTS=$(abspath $(GUESTS)) \
		$(if $(wildcard $(RUNTIMES)/arm64),CBPFPROF_RUNTIMES=$(abspath $(RUNTIMES))) DEBIAN_MIRROR='$(DEBIAN_MIRROR)' PYTHONPATH=tests:tests/e2e \
		$(PYTHON) -B -m pytest tests/arm64 $(if $(K),-k '$(K)')

-include $(ARM64_UNIT_TESTS:%=$(BUILD)/obj/tests/unit/test_%.d)
