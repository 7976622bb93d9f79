"""Probes, events, waits, the agent and the other commands on arm64."""

import re

import pytest

from harness.pprof import Profile
from harness.stacks import MAIN, TRUNCATED, misses, shapes_from, whole_share
from harness.workloads import NO_FRAME_POINTERS

STANDARD = "-mbranch-protection=standard"


def test_doctor_finds_nothing_wrong(guest):
    output = guest.run("cbpfprof", "doctor").stdout

    assert "ok " in output
    assert "FAIL" not in output


@pytest.mark.parametrize(("unwind", "flag"), [("auto", NO_FRAME_POINTERS), ("fp", STANDARD)])
def test_a_probe_has_exact_hits_arguments_and_callers(guest, workload, unwind, flag):
    pool = workload("pool.cc", flag)
    run = guest.record("--probe", f"{pool}:mem::take", "--arg", 1, "--unwind", unwind, "--", pool)

    for caller, calls, size in [("small_orders", 3000, 24), ("big_orders", 1000, 5000)]:
        own = run.samples.where(lambda s, c=caller: s.names[1:4] == [c, "burst", "main"], arg=size)
        assert own.total == calls
    assert run.samples.total == run.stats["whole_stacks"] == 4000


def test_the_eighth_argument_is_in_a_register(guest, workload):
    pool = workload("pool.cc", NO_FRAME_POINTERS)
    run = guest.record("--probe", f"{pool}:wide", "--arg", 8, "--", pool, "wide")

    assert run.samples.total == run.samples.where(arg=8).total == 10


def test_a_probe_in_the_kernel_has_its_direct_caller(guest):
    copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=777", "count=100"]
    run = guest.record("--probe", "kernel:vfs_read", "--arg", 3, "--", *copy)

    reads = run.samples.where(lambda s: s.names[:2] == ["vfs_read", "ksys_read"], arg=777)
    assert reads.total == 100
    assert whole_share(reads) == 1, misses(reads)


def test_events_have_exact_counts_and_stacks(guest, workload):
    program, path = workload("faults", NO_FRAME_POINTERS), guest.shared / "events.pb.gz"
    guest.run("mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing")
    events = ["-e", "page-faults,raw_syscalls:sys_enter", "-c", 1]
    guest.run("cbpfprof", *events, "-o", path, "--", program, 200, 0)

    for event, leaf in [("page-faults", "touch"), ("raw_syscalls:sys_enter", "ask")]:
        folded = guest.run("cbpfprof", "convert", path, "--sample-type", event, "--folded", "-")
        counts = re.findall(rf"^faults;_start;.*;main;many;{leaf}\b.* (\d+)$", folded.stdout, re.M)
        assert sum(map(int, counts)) == 600, folded.stdout
        assert not re.search("bpf_(prog|get_stack|trace_run)", folded.stdout)


def test_each_kind_of_wait_has_its_time_and_stack(guest, workload):
    program, path = workload("waits", NO_FRAME_POINTERS), guest.shared / "waits.pb.gz"
    output = guest.run("cbpfprof", "--off-cpu", "-o", path, "--", program, "kinds").stdout

    samples, measured = Profile(path).samples, dict(map(str.split, output.splitlines()))
    for function in ("long_sleeps", "short_sleeps", "take_mutex", "read_byte"):
        own = samples.under(function)
        assert sum(s.values[-1] for s in own) == pytest.approx(int(measured[function]), rel=0.1)
        assert whole_share(own) == 1, misses(own)
    assert not [name for sample in samples for name in sample.names if "bpf" in name]


def test_a_wait_that_began_before_the_run_has_its_stack(guest):
    path = guest.shared / "parked.pb.gz"
    script = f"/bin/sleep 50 & sleep 0.1; cbpfprof --off-cpu -p $! -d 300ms -o {path}; kill $!"
    guest.run("sh", "-ec", script)

    samples = Profile(path).samples
    assert samples.under("hrtimer_nanosleep").total > 0
    assert not samples.under(TRUNCATED)
    assert whole_share(samples) == 1


def test_the_agent_stores_what_a_query_reads(guest, workload):
    program, path = workload("spin", NO_FRAME_POINTERS, STANDARD), guest.shared / "query.pb.gz"
    script = f"""
        cbpfprof agent --store store -F 199 2>agent.log &
        until grep -qs started agent.log; do kill -0 $!; sleep 0.1; done
        {program} 500
        kill $!; wait $!
        cbpfprof query --store store --from -1h --pprof {path}"""
    guest.run("sh", "-ec", script)

    stacks = shapes_from(Profile(path).samples, "hot")
    assert set(stacks) == {("hot", *MAIN)}
    assert stacks.total() == pytest.approx(100, rel=0.3)


def test_annotate_disassembles(guest, workload):
    run = guest.record("--", workload("spin", NO_FRAME_POINTERS, STANDARD), 100)

    assert re.search(
        r">.*b\.ne .*<hot\+", guest.run("cbpfprof", "annotate", "hot", run.path).stdout
    )
