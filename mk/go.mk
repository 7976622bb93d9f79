# Programs of every Go release whose table is read. The installed `go` fetches the others.

.PHONY: test-go

GO_RELEASES ?= 1.18.10 1.19.13 1.20.14 1.21.0 1.22.0 1.23.0 1.24.0 1.25.0 1.26.0 1.27.0
GO_UNITS = $(BUILD)/unit/test_go_layout $(BUILD)/unit/test_go_heap

test-go: K = test_go.py or test_heap_go.py
test-go: $(PROGRAM) $(GO_UNITS) ## test programs of each Go release since 1.18
	@for release in $(GO_RELEASES); do echo "go$$release"; \
		GOTOOLCHAIN=go$$release scripts/run-unit-tests $(GO_UNITS) || exit; done
	@CBPFPROF_GO_RELEASES='$(GO_RELEASES)' $(RUN_E2E)
