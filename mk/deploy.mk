# Installing and packaging.

.PHONY: install uninstall deb image manifest

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DOCDIR ?= $(PREFIX)/share/doc/cbpfprof
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
CONFDIR = $(SYSCONFDIR)/cbpfprof
DEB ?= $(BUILD)/cbpfprof_$(VERSION)_$(shell dpkg --print-architecture).deb
IMAGE ?= $(BUILD)/cbpfprof-$(VERSION).oci.tar

MANUAL := $(wildcard docs/*.md)
INSTALLED_CONFIG = "$(DESTDIR)$(CONFDIR)/agent.yaml"

install: $(PROGRAM) ## install the program, its manual, unit and config under PREFIX, in DESTDIR
	install -D -m 755 $(PROGRAM) "$(DESTDIR)$(BINDIR)/cbpfprof"
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)" README.md LICENSE vendor/NOTICES.md
	install -D -m 644 -t "$(DESTDIR)$(DOCDIR)/docs" $(MANUAL)
	sed 's|@BINDIR@|$(BINDIR)|; s|@CONFDIR@|$(CONFDIR)|; s|@DOCDIR@|$(DOCDIR)|' \
		deploy/systemd/cbpfprof.service.in | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/cbpfprof.service"
	[ -e $(INSTALLED_CONFIG) ] || install -D -m 644 deploy/systemd/agent.yaml $(INSTALLED_CONFIG)

uninstall: ## remove what install put there, but not a config that was edited
	rm -f "$(DESTDIR)$(BINDIR)/cbpfprof" "$(DESTDIR)$(UNITDIR)/cbpfprof.service"
	for file in README.md LICENSE NOTICES.md $(MANUAL); do rm -f "$(DESTDIR)$(DOCDIR)/$$file"; done
	! cmp -s deploy/systemd/agent.yaml $(INSTALLED_CONFIG) || rm $(INSTALLED_CONFIG)
	for folder in "$(DESTDIR)$(DOCDIR)/docs" "$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(CONFDIR)"; do \
		[ ! -d "$$folder" ] || rmdir --ignore-fail-on-non-empty "$$folder"; done

deb: $(PROGRAM) | packages ## make a Debian package in build/
	@stage=$$(mktemp -d) && trap 'rm -rf "$$stage"' EXIT && \
		$(MAKE) -s --old-file=$(PROGRAM) install DESTDIR="$$stage" PREFIX=/usr BINDIR=/usr/bin \
			DOCDIR=/usr/share/doc/cbpfprof SYSCONFDIR=/etc UNITDIR=/lib/systemd/system && \
		scripts/pack-deb "$$stage" $(VERSION) "$(DEB)"
	@echo "$(DEB)"

image: $(PROGRAM) | packages ## make a container image in build/, as an OCI archive
	@scripts/pack-image $(PROGRAM) $(VERSION) "$(IMAGE)"
	@echo "$(IMAGE)"

manifest: ## write deploy/kubernetes/cbpfprof.yaml again from the chart (needs helm)
	@text=$$(PATH="$$PATH:$(abspath $(KUBERNETES))/bin" scripts/manifest) && \
		printf '%s\n' "$$text" >deploy/kubernetes/cbpfprof.yaml
