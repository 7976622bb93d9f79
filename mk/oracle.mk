# The stack oracle. See docs/unwind-tables.md.

.PHONY: test-oracle

ORACLE := $(BUILD)/stack-oracle
ORACLE_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/oracle/*.c))

$(ORACLE): $(ORACLE_OBJECTS) $(filter-out %/cli/main.o,$(OBJECTS))
	$(call step,LINK,$@) $(CC) $(LINK_FLAGS) -o $@ $^ $(LIBS)

test e2e arm64-programs: $(ORACLE)

test-oracle: $(ORACLE) $(PROGRAM) ## step real programs, and check the walk at each instruction; SEED=N
	@CBPFPROF=$(abspath $(PROGRAM)) CBPFPROF_ORACLE_SEED=$(or $(SEED),1) $(PYTHON) -B -m pytest -s \
		tests/e2e/test_oracle.py $(if $(K),-k '$(K)')

-include $(ORACLE_OBJECTS:.o=.d)
