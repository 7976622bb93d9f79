# Installing and packaging.

.PHONY: install uninstall deb image manifest

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib/cbpfprof
DOCDIR ?= $(PREFIX)/share/doc/cbpfprof
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
MANDIR ?= $(PREFIX)/share/man
BASHDIR ?= $(PREFIX)/share/bash-completion/completions
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions
FISHDIR ?= $(PREFIX)/share/fish/vendor_completions.d
CONFDIR = $(SYSCONFDIR)/cbpfprof
DEB ?= $(BUILD)/cbpfprof_$(VERSION)_$(DEBIAN_ARCH).deb
IMAGE ?= $(BUILD)/cbpfprof-$(VERSION).oci.tar

# Prints the man page and the completion. A cross build makes a cbpfprof that runs here too.
GENERATOR ?= $(if $(CROSS),$(BUILD)/host/cbpfprof,$(PROGRAM))

ifdef CROSS
install deb: $(filter $(BUILD)/host/%,$(GENERATOR))

$(BUILD)/host/cbpfprof: always | packages
	@$(MAKE) ARCH=$(HOST_ARCH) BUILD=$(@D) CC=cc
endif

# These keep their places under DOCDIR, so that the links between them work.
MANUAL := README.md CHANGELOG.md LICENSE vendor/NOTICES.md $(call files,docs,*.*)
FORMER_MANUAL := NOTICES.md
MANUAL_FOLDERS := $(filter-out ./,$(sort $(dir $(MANUAL))))
INSTALLED_PRELOAD = "$(DESTDIR)$(LIBDIR)/$(notdir $(PRELOAD))"
INSTALLED_MAN = "$(DESTDIR)$(MANDIR)/man1/cbpfprof.1"
INSTALLED_BASH = "$(DESTDIR)$(BASHDIR)/cbpfprof"
INSTALLED_ZSH = "$(DESTDIR)$(ZSHDIR)/_cbpfprof"
INSTALLED_FISH = "$(DESTDIR)$(FISHDIR)/cbpfprof.fish"
INSTALLED_CONFIG = "$(DESTDIR)$(CONFDIR)/agent.yaml"

# $(call generate,ARGUMENTS,FILE). A pipe from the generator would hide its failure.
generate = text=$$($(GENERATOR) $1) && printf '%s\n' "$$text" | \
	sed '/^\.I /{s|/etc/cbpfprof/|$(CONFDIR)/|; s|/usr/share/doc/cbpfprof/|$(DOCDIR)/|}' | \
	install -D -m 644 /dev/stdin $2

install: $(PROGRAM) ## install the program, its manuals, completion, unit and config under PREFIX
	@$(GENERATOR) --version >/dev/null || \
		{ echo "$(GENERATOR) does not run here: set GENERATOR to a cbpfprof that does" >&2; exit 1; }
	install -D -m 755 $(PROGRAM) "$(DESTDIR)$(BINDIR)/cbpfprof"
	install -D -m 644 $(PRELOAD) $(INSTALLED_PRELOAD)
	$(call generate,help --man,$(INSTALLED_MAN))
	$(call generate,completion bash,$(INSTALLED_BASH))
	$(call generate,completion zsh,$(INSTALLED_ZSH))
	$(call generate,completion fish,$(INSTALLED_FISH))
	for file in $(MANUAL); do install -D -m 644 $$file "$(DESTDIR)$(DOCDIR)/$$file" || exit; done
	sed 's|@BINDIR@|$(BINDIR)|; s|@CONFDIR@|$(CONFDIR)|; s|@DOCDIR@|$(DOCDIR)|' \
		deploy/systemd/cbpfprof.service.in | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/cbpfprof.service"
	[ -e $(INSTALLED_CONFIG) ] || install -D -m 644 deploy/systemd/agent.yaml $(INSTALLED_CONFIG)

uninstall: ## remove what install put there, but not a config that was edited
	rm -f "$(DESTDIR)$(BINDIR)/cbpfprof" "$(DESTDIR)$(UNITDIR)/cbpfprof.service"
	rm -f $(INSTALLED_PRELOAD) $(INSTALLED_MAN) $(INSTALLED_BASH) $(INSTALLED_ZSH) $(INSTALLED_FISH)
	for file in $(MANUAL) $(FORMER_MANUAL); do rm -f "$(DESTDIR)$(DOCDIR)/$$file"; done
	! cmp -s deploy/systemd/agent.yaml $(INSTALLED_CONFIG) || rm $(INSTALLED_CONFIG)
	for folder in $(foreach f,$(shell printf '%s\n' $(MANUAL_FOLDERS) | tac),"$(DESTDIR)$(DOCDIR)/$f") \
		"$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(CONFDIR)" "$(DESTDIR)$(LIBDIR)"; do \
		[ ! -d "$$folder" ] || rmdir --ignore-fail-on-non-empty "$$folder"; done

deb: $(PROGRAM) | packages ## make a Debian package in build/
	@stage=$$(mktemp -d) && trap 'rm -rf "$$stage"' EXIT && \
		$(MAKE) -s --old-file=$(PROGRAM) install DESTDIR="$$stage" PREFIX=/usr BINDIR=/usr/bin \
			LIBDIR=/usr/lib/cbpfprof DOCDIR=/usr/share/doc/cbpfprof SYSCONFDIR=/etc UNITDIR=/lib/systemd/system \
			MANDIR=/usr/share/man BASHDIR=/usr/share/bash-completion/completions \
			ZSHDIR=/usr/share/zsh/vendor-completions FISHDIR=/usr/share/fish/vendor_completions.d && \
		CROSS=$(CROSS) scripts/pack-deb "$$stage" $(VERSION) "$(DEB)" $(DEBIAN_ARCH) $(GENERATOR)
	@echo "$(DEB)"

image: $(PROGRAM) | packages ## make a container image in build/, as an OCI archive
	$(if $(CROSS),$(error the image takes this system's libraries: make it on $(ARCH_NAME)))
	@scripts/pack-image $(PROGRAM) $(VERSION) "$(IMAGE)"
	@echo "$(IMAGE)"

manifest: ## write deploy/kubernetes/cbpfprof.yaml again from the chart (needs helm)
	@text=$$(PATH="$$PATH:$(abspath $(KUBERNETES))/bin" scripts/manifest) && \
		printf '%s\n' "$$text" >deploy/kubernetes/cbpfprof.yaml
