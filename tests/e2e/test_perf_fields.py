"""Text that the installed perf prints, with any fields, against perf's own counts."""

import json
import os
import random
import re
import subprocess
from collections import Counter

import pytest

from harness.profiler import need_privileges

# All that a software event can record, so that each field has something to print.
EVERYTHING = ["-d", "--phys-data", "--data-page-size", "--code-page-size", "-W", "-I"]
EVERYTHING += ["--user-regs", "--sample-cpu", "-k", "mono", "--switch-events", "--namespaces"]
CLOCK = ["-e", "cpu-clock", "-F", "199"]
FAULTS = ["-e", "page-faults:u", "-c", "100"]
RECORDINGS = {
    "call-graph": ["-g", *CLOCK, *EVERYTHING],
    "flat": [*CLOCK, *EVERYTHING],
    "faults-call-graph": ["-g", *FAULTS, *EVERYTHING],
    "faults-flat": [*FAULTS, *EVERYTHING],
}
HEADER_FIELDS = ["comm", "pid", "tid", "cpu", "misc", "tod", "time", "period", "event"]
WITH_TRACEFS = ["unshare", "--mount", "sh", "-c"]
WITH_TRACEFS += ['mount -t tracefs none /sys/kernel/tracing; exec "$@"', "sh"]


class Perf:
    def __init__(self, program, workload, cbpfprof):
        self.program, self.workload, self.cbpfprof = program, workload, cbpfprof

    def run(self, *arguments, prefix=(), stderr=subprocess.PIPE):
        command = [*prefix, self.program, *arguments]
        options = {"cwd": self.cbpfprof.folder, "timeout": 120, "check": False}
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, **options)

    def record(self, *flags, name="shop", prefix=()):
        flags = ["-N", "-o", "perf.data", "--no-bpf-event", *flags]
        result = self.run("record", *flags, "--", self.workload, name, prefix=prefix)
        if result.returncode:
            pytest.skip(f"perf cannot record here: {result.stderr[:200]}")

    def script(self, *flags, **options):
        """None where perf refuses the flags for this recording."""
        result = self.run("script", "-i", "perf.data", *flags, **options)
        return None if result.returncode else result.stdout

    def counts(self, key):
        """The samples for each value of perf report's sort key, by event."""
        flags = ["--stdio", "--no-children", "--no-inline", "--no-group", "-g", "none", "-t", "\t"]
        text = self.run("report", "-i", "perf.data", *flags, "-F", f"sample,{key}").stdout.decode()
        events = {}
        for part in text.split("# Samples: ")[1:]:
            counts = Counter()
            for count, value in re.findall(r"^ *(\d+) *\t(?:\[.\] )?(.*?) *$", part, re.M):
                counts[value] += int(count)
            if counts:
                events[re.search("of events? '(.*)'", part)[1]] = counts
        return events

    def read(self, text, command, *flags):
        assert text
        (self.cbpfprof.folder / "script.txt").write_bytes(text)
        result = self.cbpfprof.run(command, "script.txt", *flags)
        assert result.returncode == 0, result.stderr
        return result

    def stacks(self, text, *flags):
        lines = self.read(text, "convert", "--folded", "-", *flags).stdout.splitlines()
        return Counter({stack: int(n) for stack, n in (line.rsplit(" ", 1) for line in lines)})

    def rows(self, text, key, *flags):
        report = json.loads(self.read(text, "report", "--json", "--sort", key, *flags).stdout)
        return Counter({row[key]: row["self"] for row in report["rows"] if row["self"]})


@pytest.fixture
def perf(tool, workload, cbpfprof):
    need_privileges()
    return Perf(tool("perf"), workload("shop", "-g", "-fno-omit-frame-pointer"), cbpfprof)


def named(counts):
    """perf report gives an address where perf script gives no name."""
    return {name: n for name, n in counts.items() if not name.startswith(("0x", "[", "0000"))}


def fields_of(perf):
    usage = perf.run("script", "-h", stderr=subprocess.STDOUT).stdout.decode()
    fields = re.search(r"Fields: (\S+)", usage)[1].split(",")
    assert {"misc", "srcline", "insn"} < set(fields)
    return fields


@pytest.mark.parametrize("recording", RECORDINGS)
def test_no_added_field_changes_a_stack(perf, recording):
    perf.record(*RECORDINGS[recording])
    (leaves,) = perf.counts("symbol").values()
    plain = perf.script()
    stacks = perf.stacks(plain, "--sample-type", "samples")
    assert stacks.total() == leaves.total() > 10
    assert named(perf.rows(plain, "symbol", "--sample-type", "samples")) == named(leaves)

    # These need branch records, and source lines take long enough for a test of their own.
    fields = [f for f in fields_of(perf) if not f.startswith(("brstackinsn", "src"))]
    draw = random.Random(recording)
    choices = [fields, *(draw.sample(fields, 4) for _ in range(4))]
    choices += [["addr"], ["weight"], ["phys_addr"], ["data_src", "insn"], ["code_page_size"]]
    for choice in choices:
        text = perf.script("-F", ",".join(f"+{field}" for field in choice))
        assert perf.stacks(text, "--sample-type", "samples") == stacks, choice


@pytest.mark.parametrize("flags", [["--call-graph", "dwarf"], []], ids=["inlined", "flat"])
def test_source_lines_change_no_stack(perf, flags):
    perf.record("-e", "cpu-clock:u", "-F", "49", *flags)
    plain, with_source = perf.script(), perf.script("-F", "+srcline,+srccode,+insn")
    assert b"workload.h:" in with_source
    for rewrite in [], ["--no-inline"]:
        assert perf.stacks(with_source, *rewrite) == perf.stacks(plain, *rewrite)


@pytest.mark.parametrize("recording", ["call-graph", "flat"])
def test_any_choice_of_header_fields_is_read(perf, recording):
    perf.record(*RECORDINGS[recording], name="dd")
    stacks = perf.stacks(perf.script())
    draw = random.Random(recording)
    choices = [
        [],
        *([field] for field in HEADER_FIELDS),
        ["comm", "tid"],
        ["comm", "pid", "period"],
    ]
    choices += [[f for f in HEADER_FIELDS if draw.random() < 0.5] for _ in range(5)]
    for choice in choices:
        text = perf.script("-F", ",".join([*choice, "ip", "sym", "dso"]))
        expected = Counter()
        for stack, count in stacks.items():
            expected[stack if "comm" in choice else stack.partition(";")[2]] += count
        assert perf.stacks(text, "--sample-type", "samples") == expected, choice


@pytest.mark.parametrize("name", ["pool 12", "tmux: server", "#1 U", "v 1.5: x", "kworker/u16:12"])
def test_a_threads_name_is_no_field(perf, name):
    perf.record("-e", "cpu-clock:u", "-F", "99", "-g", name=name)
    (comms,) = perf.counts("comm").values()
    assert comms[name] > 5
    for fields in [], ["-G"], ["-F", "+misc,+pid"], ["-F", "-time,-period"], ["-G", "-F", "-time"]:
        assert perf.rows(perf.script(*fields), "comm") == comms


def test_thread_ids_alone_are_not_taken_for_counts(perf):
    perf.record(*RECORDINGS["flat"], name="dd")
    for fields in "comm,tid", "comm,period", "comm,pid,tid":
        text = perf.script("-F", fields)
        stacks = perf.stacks(text, "--sample-type", "samples")
        assert sum(stacks.values()) == len(text.splitlines()), fields


def test_other_records_are_no_samples(perf):
    # With --show-round-events perf does not sort, and so misses mappings made on another CPU.
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    perf.record(*RECORDINGS["call-graph"], "--all-cgroups", prefix=one_cpu)
    usage = perf.run("script", "-h", stderr=subprocess.STDOUT).stdout.decode()
    shown = sorted(set(re.findall(r"--show-[a-z-]+-events", usage)))
    stacks = perf.stacks(perf.script())
    for fields in "+misc", "comm,tid,event,ip,sym,dso", "comm,ip,sym,dso":
        text = perf.script("--header", "-I", *shown, "-F", fields)
        assert b"PERF_RECORD_SWITCH" in text
        assert perf.stacks(text) == stacks, fields
    assert perf.stacks(perf.script("-L")) == stacks


def test_a_report_of_two_events_says_what_it_leaves_out(perf):
    perf.record("-g", "-e", "cpu-clock/freq=99/,page-faults/period=10/")
    text = perf.script("-F", "+metric")
    totals = {event: counts.total() for event, counts in perf.counts("comm").items()}
    result = perf.read(text, "report", "--json")
    shown = json.loads(result.stdout)["sample_type"]
    (other,) = set(totals) - {shown}
    assert f"leaves out {totals[other]} of its {sum(totals.values())} samples" in result.stderr
    assert f"--sample-type picks {other} " in result.stderr
    faults = "page-faults/period=10/"
    assert perf.stacks(text, "--sample-type", faults).total() == 10 * totals[faults]


def test_the_metrics_of_a_group_are_no_event(perf):
    perf.record("-g", "-e", "{cpu-clock,page-faults}:S", "-F", "199")
    text = perf.script("-F", "+metric")
    assert b"\tmetric:" in text
    assert perf.stacks(text) == perf.stacks(perf.script())
    assert "it has 2 events" in perf.read(text, "report").stderr


def test_every_hit_of_dozens_of_tracepoints_is_read(perf):
    calls = (
        "access brk clock_nanosleep clone close exit_group mmap mprotect munmap newfstatat openat"
    )
    calls += " prctl pread64 prlimit64 read rseq set_robust_list set_tid_address wait4 write"
    events = [f"syscalls:sys_{end}_{call}" for call in calls.split() for end in ("enter", "exit")]
    perf.record("-g", "-e", ",".join(events), prefix=WITH_TRACEFS)
    totals = {event: counts.total() for event, counts in perf.counts("comm").items()}
    assert len(totals) > 32
    for fields in [], ["-F", "-time"], ["-G"]:
        # perf warns of formats that it cannot print.
        text = perf.script(*fields, stderr=subprocess.STDOUT)
        assert perf.rows(text, "event") == totals
