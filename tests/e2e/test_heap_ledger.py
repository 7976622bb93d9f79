"""What a heap profile counts as allocated and as in use, whichever way it hears of the calls."""

import json
import math
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.alloc_calls import values_at
from harness.heap import long
from harness.heap_services import FOLLOWS, TYPES, heap_samples, with_sampler
from harness.probes import copy_libc
from harness.processes import TIMEOUT_S, wait_until
from harness.workloads import NO_FRAME_POINTERS

EXACT = ["--heap", "--heap-rate", "1"]
UNIT = 64 << 10
PYTHON_LEAK = """
import time
kept = []
def leak():
    kept.append(bytes(100_000))
def churn():
    return bytes(200_000)
time.sleep(0.3)
exec(compile("\\n\\nkept.append(bytes(300_000))\\ntime.sleep(0.2)", "gone.py", "exec"))
for _ in range(100):
    leak()
    churn()
    time.sleep(0.002)
import os
os._exit(0)
"""
PYTHON_SERVICE = """
import sys
kept = [None] * 50_100
def warm():
    for i in range(100):
        kept[i] = bytes(1000)
def leak():
    for i in range(100, len(kept)):
        kept[i] = bytes(1000)
while not print("ready", flush=True) and (line := sys.stdin.readline()):
    globals()[line.strip()]()
"""


@pytest.fixture
def held(workload) -> Path:
    return workload("heap_held", NO_FRAME_POINTERS, "-g")


@pytest.mark.parametrize("count", [5000, pytest.param(1_000_000, marks=long)])
def test_a_burst_from_the_first_instruction_is_exact(cbpfprof, held, count):
    run = cbpfprof.record(*EXACT, "--", held, "burst", count)

    assert (run.profile.sample_types, run.profile.default_sample_type) == (TYPES, "inuse_space")
    assert (run.profile.period_type, run.profile.period) == (("space", "bytes"), 1)
    assert values_at(run.samples, "keep") == (count, 24 * count, count, 24 * count)
    assert values_at(run.samples, "churn") == (count, 100 * count, 0, 0)
    assert run.stats["whole_stack_share"] == 1


@pytest.mark.parametrize("count", [1000, pytest.param(200_000, marks=long)])
def test_threads_free_each_others_blocks(cbpfprof, held, count):
    samples = cbpfprof.record(*EXACT, "--", held, "threads", count).samples
    shelves = min(count, 2048)

    assert values_at(samples, "keep") == (8 * count, 8 * 48 * count, shelves, 48 * shelves)
    assert not any(sample.names[0] == "calloc" for sample in samples), "inlined into the loader"


def test_realloc_munmap_and_mremap_change_what_is_held(cbpfprof, held):
    samples = cbpfprof.record(*EXACT, "--", held, "changes").samples

    assert values_at(samples, "map_with_hole") == (1, 10 * UNIT, 1, 7 * UNIT)
    assert values_at(samples, "map_and_unmap") == (1, 4 * UNIT, 0, 0)
    assert values_at(samples, "map_and_grow") == (1, 50 * UNIT, 1, 50 * UNIT)
    assert values_at(samples, "keep") == (1, 1000, 0, 0)
    assert values_at(samples, "regrow") == (1, 5000, 1, 5000)
    assert values_at(samples, "keep_large") == (1, 700, 1, 700), "its realloc failed"


@long
def test_blocks_keep_their_stacks_while_the_ledger_forgets_other_sites(cbpfprof, held):
    """Each munmap gives the same stacks new sites."""
    run = cbpfprof.record(*EXACT, "--", held, "shifts", 150_000)

    assert values_at(run.samples, "keep") == (150, 150 * 24, 150, 150 * 24)
    assert run.stats["heap_lost_bytes"] == 0


def test_fork_exec_and_exit(cbpfprof, held):
    samples = cbpfprof.record(*EXACT, "--", held, "family").samples
    by_process = [
        values_at(samples.where(pid=pid), "keep") for pid in sorted(samples.label_values("pid"))
    ]

    assert sorted(by_process) == [(1, size, 1, size) for size in (24, 200, 1000)]
    assert values_at(samples, "keep_large") == (1, 5000, 0, 0), "an exec came after it"


@long
def test_a_target_counts_after_its_exit_but_its_children_do_not(cbpfprof, held, spawn):
    libraries = copy_libc(cbpfprof.folder).parent
    server = spawn("env", f"LD_LIBRARY_PATH={libraries}", held, "steps", 10).at_gate()
    with cbpfprof.recording(*EXACT, "-p", server.pid) as run:
        server.stdin.write(b"f\n+\n")
        server.finish()

    assert values_at(run.samples, "keep") == (10, 10_000, 10, 10_000)
    assert values_at(run.samples, "keep_large") == (1, 5000, 0, 0)


@long
def test_a_filter_by_name_leaves_no_lost_blocks(cbpfprof, held, tmp_path):
    other = shutil.copy(held, tmp_path / "other")
    script = f"{other} burst 100; {held} burst 7"
    samples = cbpfprof.record(*EXACT, "--comm", "^heap_held$", "--", "sh", "-c", script).samples

    assert samples.label_values("comm") == {"heap_held"}
    assert values_at(samples, "keep") == (7, 7 * 24, 7, 7 * 24)


def test_a_full_table_is_shown_and_is_no_leak(cbpfprof, held):
    run = cbpfprof.record(*EXACT, "--heap-blocks", 100, "--", held, "burst", 1000)
    allocated, _, in_use, _ = values_at(run.samples, "keep")
    untracked = run.stats["heap_untracked_blocks"]

    assert allocated == 1000 and 90 <= in_use <= 100
    assert values_at(run.samples, "churn") == (1000, 100_000, 0, 0)
    assert untracked == 2 * (1000 - in_use) + 1
    assert f"{untracked} sampled blocks" in run.stderr
    assert any(f"{untracked} sampled blocks" in comment for comment in run.profile.comments)


@long
def test_ended_processes_make_room(cbpfprof, held):
    script = f"for i in 1 2 3; do {held} burst 3000; sleep 1.2; done"
    run = cbpfprof.record(*EXACT, "--heap-blocks", 5000, "--", "sh", "-c", script)

    assert values_at(run.samples, "keep")[2] == 9000
    assert run.stats["heap_untracked_blocks"] == 0


def test_one_service_cannot_fill_an_agents_table(held, spawn, tmp_path):
    """The large one then dies within exec, where no tracepoint tells of its old program's end."""
    hog, modest = (
        spawn(*with_sampler(tmp_path), "CBPFPROF_HEAP_RATE=1", held, "steps", count).at_gate()
        for count in (2000, 100)
    )
    flags = ["--collect", "heap", "--heap-blocks", 1000, "--listen", "127.0.0.1:0"]

    def step(service, line: bytes) -> int:
        service.stdin.write(line)
        service.at_gate()
        (tmp_path / "heap.pb.gz").write_bytes(agent.fetch("/debug/pprof/heap"))
        return values_at(heap_samples(tmp_path / "heap.pb.gz").where(pid=service.pid), "keep")[2]

    with Agent(tmp_path, *flags, "--store", "store", "-p", f"{hog.pid},{modest.pid}") as agent:
        agent.wait_for_log(FOLLOWS)
        assert step(hog, b"+\n") == 800
        assert step(modest, b"+\n") == 100
        assert b"heap_untracked_blocks_total 1200\n" in agent.fetch("/metrics")
        hog.communicate(b"!\n", timeout=TIMEOUT_S)
        assert hog.returncode == -signal.SIGSEGV
        assert step(modest, b"-\n") == 50
        assert [step(modest, b"+\n") for _ in range(8)][-1] == 800, "the room has come back"


def test_estimates_lie_within_chance(cbpfprof, held):
    count, rate = 500_000, 16384
    samples = cbpfprof.record("--heap", "--heap-rate", "16K", "--", held, "mix", count).samples

    for leaf, size, blocks in (("keep", 40, count), ("keep_large", 3000, count / 64)):
        objects, space, *in_use = values_at(samples, leaf)
        assert abs(space - size * blocks) < 6 * math.sqrt(size * blocks * rate), leaf
        assert objects == pytest.approx(space / size, abs=2)
        assert in_use == pytest.approx([objects, space], abs=2)
    assert values_at(samples, "churn")[2:] == (0, 0)


def test_a_pause_stops_allocations_but_not_frees(cbpfprof, held, spawn):
    path = cbpfprof.folder / "out.pb.gz"
    command = cbpfprof.command(*EXACT, "-o", path, "--", held, "steps", 100)
    profiler = spawn(*command, cwd=cbpfprof.folder).at_gate()

    def step(line: bytes) -> None:
        profiler.stdin.write(line)
        profiler.at_gate()

    def is_asleep() -> bool:
        status = Path(f"/proc/{profiler.pid}/status").read_text()
        waits = "poll" in Path(f"/proc/{profiler.pid}/wchan").read_text()
        return waits and "ShdPnd:\t0000000000000000" in status

    step(b"+\n")
    profiler.send_signal(signal.SIGUSR2)
    wait_until(is_asleep)
    step(b"-\n")
    step(b"+\n")
    profiler.finish()

    assert values_at(heap_samples(path), "keep") == (100, 100_000, 50, 50_000)


@long
def test_each_period_has_the_level_and_names_outlive_a_library(cbpfprof, held, workload, spawn):
    folder = cbpfprof.folder
    plugin = shutil.copy(workload("heap_held", "-shared", "-fPIC"), folder / "plugin.so")
    flags = [*EXACT, "--interval", "200ms", "-o", "heap.pb.gz"]
    profiler = spawn(*cbpfprof.command(*flags, "--", held, "plugin", plugin), cwd=folder).at_gate()

    def written() -> list[Path]:
        return sorted(folder.glob("heap*.pb.gz"), key=lambda path: path.stat().st_mtime_ns)

    so_far = len(written())
    wait_until(lambda: len(written()) >= so_far + 4)
    profiler.finish()
    periods = [values_at(heap_samples(path), "plugin_keep") for path in written()]
    first, *later = periods[[bool(values) for values in periods].index(True) :]

    assert sum(values[1] for values in (first, *later)) == 777
    assert later and set(later[:-1]) <= {(0, 0, 1, 777)} and later[-2:][0] == (0, 0, 1, 777)


@long
def test_a_leak_in_python_names_its_line(cbpfprof, tmp_path):
    script = tmp_path / "leaky.py"
    script.write_text(PYTHON_LEAK)
    flags = ["--heap", "--heap-rate", "4K", "-o", "out.pb.gz", "--stats", "stats"]
    result = cbpfprof.run(*flags, "--", sys.executable, script, prefix=on_terminal())
    assert result.returncode == 0, result.stdout
    samples = heap_samples(tmp_path / "out.pb.gz")

    assert sum(sample.values[3] for sample in samples.under("leak")) // 100_000 == 100
    assert sum(sample.values[3] for sample in samples.under("churn")) < 100_000
    lines = result.stdout.split("line of the program that asked for it")[1].splitlines()
    assert lines[1].endswith("leak (leaky.py:5)")
    assert any(line.endswith("(gone.py:3)") for line in lines), "its code was freed"
    assert "PYTHONMALLOC=malloc" in result.stdout
    assert json.loads((tmp_path / "stats").read_text())["heap_lost_bytes"] == 0


@long
def test_the_summary_has_the_peak_of_a_program_that_frees_all_as_it_exits(cbpfprof, tmp_path):
    script = tmp_path / "tidy.py"
    # Python's frames begin a moment after its start.
    script.write_text(
        "import time; time.sleep(0.5)\nkept = bytes(64 << 20)\ntime.sleep(1)\ndel kept\n"
    )
    flags = ["--heap", "-o", "out.pb.gz", "--stats", "stats"]
    result = cbpfprof.run(*flags, "--", sys.executable, script, prefix=on_terminal())

    assert sum(sample.values[3] for sample in heap_samples(tmp_path / "out.pb.gz")) < 32 << 20
    assert json.loads((tmp_path / "stats").read_text())["heap_peak_bytes"] >= 64 << 20
    assert "(tidy.py:2)" in result.stdout.split("Most of that was freed later")[1]


@long
def test_beside_ticks_and_waits_an_agent_is_exact_and_has_python_frames(spawn, tmp_path):
    """Ticks and switches interrupt the heap's program, and must not disturb its walk."""
    service = spawn(
        *with_sampler(tmp_path), "CBPFPROF_HEAP_RATE=1", sys.executable, "-c", PYTHON_SERVICE
    ).at_gate()
    flags = ["--collect", "cpu,off-cpu,heap", "-F", 5000, "--listen", "127.0.0.1:0"]

    def step_and_read(line: bytes):
        service.stdin.write(line)
        service.at_gate()
        (tmp_path / "heap.pb.gz").write_bytes(agent.fetch("/debug/pprof/heap"))
        return heap_samples(tmp_path / "heap.pb.gz")

    with Agent(tmp_path, *flags, "--store", "store", "-p", service.pid) as agent:
        agent.wait_for_log(FOLLOWS)
        wait_until(lambda: step_and_read(b"warm\n").under("warm"))
        step_and_read(b"warm\n")
        service.stdin.write(b"leak\n")
        service.at_gate()
        samples = wait_until(lambda: step_and_read(b"warm\n").under("leak"))

    assert sum(sample.values[2] for sample in samples) == 50_000
    assert all("<module>" in sample.names for sample in samples)


def on_terminal() -> list[str]:
    """The summary is for a terminal."""
    run = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    return [sys.executable, "-c", run]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--heap --off-cpu", "cannot go with --heap"),
        ("--heap --wall", "cannot go with --heap"),
        ("--heap -e faults", "cannot go with --heap"),
        ("--heap --probe libc:malloc", "cannot go with --heap"),
        ("--heap -F 99", "use --heap-rate"),
        ("--heap --timeline", "has no timeline"),
        ("--heap --idle", "cannot go with --heap"),
        ("--heap -C 0", "cannot go with --heap"),
        ("--heap-rate 1", "needs --heap"),
        ("--heap --heap-rate 0", "--heap-rate"),
        ("--heap --heap-rate 2G", "--heap-rate"),
        ("--heap --heap-blocks many", "--heap-blocks"),
    ],
)
def test_wrong_usage(cbpfprof, flags, text):
    result = cbpfprof.run(*flags.split(), "--", "true")
    assert result.returncode == 2 and text in result.stderr, result.stderr


def test_the_perf_backend_refuses_before_the_command_runs(cbpfprof):
    result = cbpfprof.run("--heap", "--backend", "perf", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--backend perf cannot record the heap: that needs BPF" in result.stderr
