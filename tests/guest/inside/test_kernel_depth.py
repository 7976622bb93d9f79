"""The kernel's limit on the depth of its own stacks."""

import pytest

from harness.stacks import TRUNCATED

LIMIT = 5


@pytest.mark.parametrize("flags", ["", "--off-cpu", "--backend perf"])
def test_a_kernel_stack_past_the_limit_is_marked(cbpfprof, workload, sysctl, flags):
    is_waits = flags == "--off-cpu"
    command = ["sleep", 0.3] if is_waits else [workload("places"), "kernel", 300]
    sysctl(perf_event_max_stack=LIMIT)
    run = cbpfprof.record(*flags.split(), "--", *command)

    cut = 0
    for sample in run.samples.where(lambda s: s.frames[0].in_kernel):
        kernel = [frame.name for frame in sample.frames if frame.in_kernel]
        # A wait's frames count those of the tracepoint, which are not shown.
        if len(kernel) >= LIMIT or is_waits:
            assert sample.names[len(kernel)] == sample.names[-1] == TRUNCATED, sample.names
            cut += sample.count
    assert run.stats["truncated"]["too_deep"] >= cut * 0.9 > 0
