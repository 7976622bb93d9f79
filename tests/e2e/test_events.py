"""Events other than CPU time give their known counts, on the right stacks."""

import gzip
import json
import os
import re
import subprocess

import pytest

from harness.host import has_hardware_counters, need_rate
from harness.pprof import _Message
from harness.workloads import NO_FRAME_POINTERS

pytestmark = pytest.mark.usefixtures("privileged")

TRACING = "/sys/kernel/tracing"


def with_mount(kind):
    """Runs a command in a mount namespace of its own, with tracefs or with nothing in its place."""
    script = f'mount -t tmpfs none {TRACING} && mount -t {kind} none {TRACING} && exec "$@"'
    prefix = ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip(f"cannot mount {kind}")
    return prefix


class Run:
    def __init__(self, cbpfprof, *arguments, prefix=()):
        self.cbpfprof = cbpfprof
        result = cbpfprof.run("record", "-o", "p.pb.gz", "--stats", "s", *arguments, prefix=prefix)
        assert result.returncode == 0, result.stderr
        self.stderr = result.stderr
        self.stats = json.loads((cbpfprof.folder / "s").read_text())
        top = _Message(gzip.decompress((cbpfprof.folder / "p.pb.gz").read_bytes()))
        texts = [text.decode() for text in top.fields[6]]
        self.types = [(texts[t.number(1)], texts[t.number(2)]) for t in top.messages(1)]
        self.period = top.number(12)
        self._folded = {}

    def total(self, event, pattern):
        if event not in self._folded:
            result = self.cbpfprof.run(
                "convert", "p.pb.gz", "--sample-type", event, "--folded", "-"
            )
            assert result.returncode == 0, result.stderr
            self._folded[event] = [line.rsplit(" ", 1) for line in result.stdout.splitlines()]
        return sum(int(value) for stack, value in self._folded[event] if re.search(pattern, stack))


@pytest.fixture
def faults(workload):
    return workload("faults", NO_FRAME_POINTERS)


def test_every_page_fault_is_counted_with_its_whole_stack(cbpfprof, faults):
    run = Run(cbpfprof, "-e", "page-faults", "-c", 1, "--", faults, 2500, 0)

    assert run.types == [("page-faults", "count")]
    assert run.total("page-faults", "^faults;_start;.*;main;many;touch$") == 7500
    assert run.total("page-faults", "^faults;_start;.*;main;few;touch$") == 2500
    assert run.stats["samples_lost"] == 0


def test_a_sample_weighs_its_period(cbpfprof, faults):
    events = "faults:u,faults:k,raw_syscalls:sys_enter"
    run = Run(cbpfprof, "-e", events, "-c", 50, "--", faults, 5000, 0)

    assert run.stats["samples_taken"] < 1200
    assert run.total("faults:u", "many;touch") == pytest.approx(15000, rel=0.1)
    assert run.total("faults:k", "many;touch") == 0
    assert run.total("raw_syscalls:sys_enter", "many;ask") == pytest.approx(15000, rel=0.1)


def test_a_frequency_keeps_the_totals_of_bursts(cbpfprof, faults):
    events = ["-e", "page-faults", "-e", "task-clock,raw_syscalls:sys_enter"]
    run = Run(cbpfprof, *events, "-F", 4999, "--", faults, 10000, 100)

    assert [unit for _, unit in run.types] == ["count", "nanoseconds", "count"]
    assert run.stats["samples_taken"] < 40000
    assert run.total("page-faults", "many;touch") == pytest.approx(30000, rel=0.4)
    assert run.total("task-clock", "many$") == pytest.approx(300e6, rel=0.4)


@pytest.mark.parametrize(("rate", "period"), [(["-F", 99], 0), (["-c", 7], 7)])
def test_only_a_fixed_period_is_claimed(cbpfprof, faults, rate, period):
    assert Run(cbpfprof, "-e", "page-faults", *rate, "--", faults, 100, 0).period == period


def test_a_tracepoint_needs_no_tracefs(cbpfprof, faults):
    prefix = with_mount("tmpfs")
    run = Run(cbpfprof, "-e", "raw_syscalls:sys_enter", "--", faults, 500, 0, prefix=prefix)

    assert run.total("raw_syscalls:sys_enter", ";_start;.*;main;many;ask;") == 1500
    assert run.total("raw_syscalls:sys_enter", "bpf_prog_") == 0
    assert "raw:sched_switch" in cbpfprof.run("list", "sched_sw", prefix=prefix).stdout
    typo = cbpfprof.run("record", "-e", "sched:sched_swich", "--", "true", prefix=prefix)
    assert "nearest: raw:sched_switch" in typo.stderr


def test_a_system_call_s_tracepoint_comes_from_tracefs(cbpfprof, faults):
    event, prefix = "syscalls:sys_enter_getppid", with_mount("tracefs")
    if subprocess.run([*prefix, "test", "-d", f"{TRACING}/events/syscalls"]).returncode:
        pytest.skip("this kernel has no tracepoints for system calls")
    assert event in cbpfprof.run("list", "getppid", prefix=prefix).stdout
    run = Run(cbpfprof, "-e", f"{event},sched:sched_switch", "--", faults, 500, 0, prefix=prefix)

    assert run.total(event, ";_start;.*;main;few;ask;") == 500
    assert run.total("sched:sched_switch", ";main;many;doze;") >= 25


def test_a_tracepoint_heeds_the_list_of_cpus(cbpfprof, faults):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    flags = ["-e", "raw:sys_enter", "-C", cpus[0]]
    script = f"taskset -c {cpus[0]} {faults} 100 0; taskset -c {cpus[1]} {faults} 1000 0"
    run = Run(cbpfprof, *flags, "--", "sh", "-c", script)

    assert run.total("raw:sys_enter", "few;ask") == 100


def test_the_profiler_does_not_sample_its_own_system_calls(cbpfprof, faults):
    run = Run(cbpfprof, "-a", "-e", "raw:sys_enter", "--", faults, 100, 0)

    assert run.total("raw:sys_enter", "few;ask") == 100
    assert run.total("raw:sys_enter", "^cbpfprof;.*event_base_loop") == 0


def test_samples_that_interrupt_a_sample_are_counted(cbpfprof, faults):
    need_rate(19997)
    events = "raw:sys_enter,cpu-clock"
    run = Run(cbpfprof, "-e", events, "-F", 19997, "--", "timeout", "5", faults, 30000, 0)

    assert run.total("cpu-clock", "ask") > 0
    assert run.stats["lost"]["nested"] > 0
    assert run.stats["samples_taken"] == run.stats["samples_stored"] + run.stats["samples_lost"]
    assert run.total("cpu-clock", r"\[lost\]") > 0
    assert "taking another event's sample" in run.stderr
    assert run.total("raw:sys_enter", "touch") == 0


def test_the_cpu_clock_alone_is_the_default(cbpfprof, faults):
    run = cbpfprof.record("-e", "cpu-clock", "--", faults, 1, 30)

    assert run.profile.sample_types == [("samples", "count"), ("cpu", "nanoseconds")]


def test_hardware_counters_split_the_work(cbpfprof, faults):
    if not has_hardware_counters():
        pytest.skip("this host has no hardware counters")
    run = Run(cbpfprof, "-e", "cycles:u,instructions:u", "-F", 997, "--", faults, 1, 200)

    for event in ("cycles:u", "instructions:u"):
        assert run.total(event, "many$") / run.total(event, "few$") == pytest.approx(3, rel=0.4)
        assert run.total(event, "many$") > 1e8


def test_without_counters_cycles_fall_back_and_the_rest_say_so(cbpfprof, faults):
    if has_hardware_counters():
        pytest.skip("this host has hardware counters")
    run = Run(cbpfprof, "-e", "cycles:u", "--", faults, 1, 50)
    lacking = cbpfprof.run("record", "-e", "L1-dcache-load-misses", "--", "touch", "ran")

    assert "cannot sample cycles:u: using cpu-clock:u" in run.stderr
    assert run.total("cpu-clock:u", "many") > 0
    assert lacking.returncode == 1 and not (cbpfprof.folder / "ran").exists()
    assert re.search("lacks event 'L1-dcache-load-misses'.*cpu-clock works", lacking.stderr)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("-e page-fault", 1, "nearest: page-faults"),
        ("-e cs -c 1 -F 99", 2, "--count cannot go with --freq"),
        ("-c 1", 2, "--count needs --event"),
        ("-e cs -c 0", 2, "whole number"),
        ("-e cs,", 2, "expected an event's name"),
        ("-e a,b,c,d,e -e f,g,h,i", 2, "at most 8"),
        ("-e cpu-clock -c 5", 1, "at least 10000"),
        ("-e sched:sched_switch:u", 1, ":u leaves nothing"),
    ],
)
def test_bad_flags_are_refused_before_sampling(cbpfprof, flags, status, cause):
    result = cbpfprof.run("record", *flags.split(), "--", "touch", "ran")

    assert (result.returncode, len(result.stderr.splitlines())) == (status, 1)
    assert cause in result.stderr
    assert not (cbpfprof.folder / "ran").exists()


def test_perf_can_count_all_that_is_listed(cbpfprof, tool):
    names = re.findall(r"^  (\S+)", cbpfprof.run("list").stdout.split("tracepoint:")[0], re.M)
    generic = [name for name in names if "/" not in name and name != "cgroup-switches"]
    command = [tool("perf"), "stat", "-x,", "-e", ",".join(generic), "true"]
    counted = subprocess.run(command, capture_output=True, text=True)

    assert "page-faults" in generic
    assert counted.returncode == 0 and "not supported" not in counted.stderr


def test_the_list_is_filtered_by_name_and_by_alias(cbpfprof):
    assert "context-switches" in cbpfprof.run("list", "CS").stdout
    assert "cpu-clock" not in cbpfprof.run("list", "faults").stdout
    assert "no event" in cbpfprof.run("list", "no-such-thing").stderr
