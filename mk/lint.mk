# Linters. A C file is checked again only when it, or a header that it includes, has changed.

.PHONY: lint lint-format lint-includes lint-shell lint-python lint-javascript fmt

RUFF_VERSION := 0.17.8
RUFF_VENV := $(BUILD)/ruff-$(RUFF_VERSION)
RUFF := $(RUFF_VENV)/bin/ruff
ESLINT_VERSION := 9.9.1
TYPESCRIPT_VERSION := 5.9.3
ESLINT_PREFIX := $(BUILD)/eslint-$(ESLINT_VERSION)-typescript-$(TYPESCRIPT_VERSION)
ESLINT := $(ESLINT_PREFIX)/node_modules/.bin/eslint
TSC := $(ESLINT_PREFIX)/node_modules/.bin/tsc
LINTED := $(BUILD)/lint

HOST_SOURCES := $(call files,userspace tests,*.c)
FORMATTED := $(call files,preload,*.[ch]) $(HOST_SOURCES) $(BPF_SOURCES) $(WALKER_SOURCE) \
	$(call files,bpf userspace tests vendor,*.h) $(call files,tests,*.cc)
SHELL_SCRIPTS = .ci/run $(wildcard scripts/* deploy/debian/p* userspace/cli/assets/*.bash) $(call files,tests,*.sh)
WALKER_STAMPS := $(WALKERS:%=$(LINTED)/bpf/runtime/%.ok)
LINT_STAMPS := $(patsubst %,$(LINTED)/%.ok,$(BPF_SOURCES) $(HOST_SOURCES)) $(WALKER_STAMPS) \
	$(LINTED)/bpf/arm64.ok $(patsubst %,$(LINTED)/%.ok,$(wildcard preload/*.c))

# A file that is named for an architecture is checked with that one's header, on any machine.
$(LINTED)/%_arm64.c.ok: private LINT_ARCH := -D__TARGET_ARCH_arm64
$(LINTED)/%_x86_64.c.ok: private LINT_ARCH := -D__TARGET_ARCH_x86

$(LINTED)/tests/workloads/php/threads.c.ok: private LINT_ARCH = -DZTS \
	$(patsubst -I%,-isystem %,$(shell php-config --includes))

$(LINTED)/tests/workloads/leaks/leaky_extension.c.ok: private LINT_ARCH = \
	-isystem $(shell /usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')

# The compilers report their own warnings, so clang-tidy is told not to.
TIDY = clang-tidy --quiet $< -- -w -fno-caret-diagnostics

lint: lint-format lint-includes lint-shell lint-python lint-javascript $(LINT_STAMPS) ## run every linter

lint-format: | packages
	$(call step,LINT,format) clang-format --dry-run -Werror $(FORMATTED)

lint-includes:
	$(call step,LINT,includes) scripts/check-includes

lint-shell: | packages
	$(call step,LINT,shell) shellcheck $(SHELL_SCRIPTS)

lint-python: $(RUFF)
	$(call step,LINT,python) $(RUFF) check -q --no-cache && $(RUFF) format -q --no-cache --diff tests

lint-javascript: $(ESLINT)
	$(call step,LINT,javascript) NODE_PATH=$(abspath $(ESLINT_PREFIX))/node_modules \
		$(ESLINT) --max-warnings 0 $(call files,userspace tests,*.js)
	@$(if $(call files,userspace,*.js),$(TSC) --project tsconfig.json)

# gcc finds some faults only when it optimizes, so it compiles for real.
$(LINTED)/%.c.ok: %.c .clang-tidy $(BUILD)/flags | packages $(PROTO_HEADERS) $(SKELETONS)
	$(call step,LINT,$<) gcc $(RELEASE_FLAGS) $(LINT_ARCH) -g0 -Werror \
		-MMD -MP -MT $@ -MF $@.d -S -o /dev/null $<
	@$(CLANG) $(RELEASE_FLAGS) $(LINT_ARCH) -Werror -fsyntax-only $<
	@$(TIDY) $(C_FLAGS) $(LINT_ARCH)
	@touch $@

$(LINTED)/preload/%.c.ok: preload/%.c .clang-tidy $(BUILD)/flags | packages
	$(call step,LINT,$<) gcc $(PRELOAD_FLAGS) -Werror -MMD -MP -MT $@ -MF $@.d -S -o /dev/null $<
	@$(CLANG) $(PRELOAD_FLAGS) -Werror -fsyntax-only $<
	@$(TIDY) $(PRELOAD_FLAGS)
	@touch $@

$(LINTED)/%.bpf.c.ok: %.bpf.c .clang-tidy $(BUILD)/flags | packages
	$(call step,LINT,$<) $(CLANG) $(BPF_FLAGS) -Werror -MMD -MP -MT $@ -MF $@.d -fsyntax-only $<
	@$(TIDY) $(BPF_FLAGS)
	@touch $@

$(WALKER_STAMPS): $(LINTED)/bpf/runtime/%.ok: $(WALKER_SOURCE) .clang-tidy $(BUILD)/flags | packages
	$(call step,LINT,bpf/runtime/$*) $(CLANG) $(call walker_flags,$*) -Werror -MMD -MP -MT $@ \
		-MF $@.d -fsyntax-only $<
	@$(TIDY) $(call walker_flags,$*)
	@touch $@

ARM64_BPF_FLAGS := -U__TARGET_ARCH_$(BPF_ARCH) -D__TARGET_ARCH_arm64 -Werror -fsyntax-only

$(LINTED)/bpf/arm64.ok: $(call files,bpf,*.[ch]) vendor/kernel_types.h $(BUILD)/flags | packages
	$(call step,LINT,bpf/arch/arm64.h) $(CLANG) $(BPF_FLAGS) $(ARM64_BPF_FLAGS) $(BPF_SOURCES)
	@$(foreach walker,$(WALKERS), \
		$(CLANG) $(call walker_flags,$(walker)) $(ARM64_BPF_FLAGS) $(WALKER_SOURCE) &&) touch $@

# Debian 12 has no ruff.
$(RUFF): | packages
	$(call step,PIP,ruff) $(PYTHON) -m venv $(RUFF_VENV) && \
		$(RUFF_VENV)/bin/pip install -q --disable-pip-version-check ruff==$(RUFF_VERSION)

$(ESLINT): | packages
	$(call step,NPM,eslint) npm install --silent --no-audit --no-fund --ignore-scripts \
		--prefix $(ESLINT_PREFIX) eslint@$(ESLINT_VERSION) typescript@$(TYPESCRIPT_VERSION)

fmt: $(RUFF) | packages ## format the C and the Python
	clang-format -i $(FORMATTED)
	$(RUFF) check -q --no-cache --select I --fix
	$(RUFF) format -q --no-cache tests

# $(call compile_commands,COMMAND,FILES) prints one JSON object a line.
compile_commands = printf '{"directory": "%s", "file": "%s", "command": "%s"}\n' $(foreach f,$2, \
	'$(CURDIR)' $f '$(subst ",\\\",$(subst ',,$1)) -c $f')

compile_commands.json: always $(PROTO_HEADERS) $(SKELETONS) ## describe the build to an editor
	$(call step,GEN,$@) { $(call compile_commands,$(CLANG) $(C_FLAGS),$(HOST_SOURCES)); \
		$(call compile_commands,$(CLANG) $(BPF_FLAGS),$(BPF_SOURCES)); } | \
		sed '1s/^/[/; $$!s/$$/,/; $$s/$$/]/' >$@

-include $(LINT_STAMPS:=.d)
