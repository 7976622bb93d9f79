# One agent under churn and faults; docs/testing.md has the rules.

.PHONY: soak

MINUTES ?= 60

soak: $(PROGRAM) ## run an agent under churn and faults for an hour; MINUTES=3 is a short run
	@scripts/as-root env CBPFPROF=$(abspath $(PROGRAM)) PYTHONPATH=tests:tests/e2e \
		$(PYTHON) -B -m soak $(MINUTES)
