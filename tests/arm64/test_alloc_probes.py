"""Probes of an allocator on arm64."""

from harness.alloc_calls import CALLS, values_at


def test_every_call_of_a_static_command_counts_once(guest, workload):
    program = workload("alloc_calls", "-static", "-DIS_STATIC", "-mbranch-protection=standard")
    run = guest.record("--heap", "--heap-rate", 1, "--", program, "calls")

    assert {leaf: values_at(run.samples, leaf) for leaf in CALLS} == CALLS
    assert all("main" in sample.names for sample in run.samples if sample.names[0] in CALLS)
