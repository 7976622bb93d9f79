"""`--heap` by probes: in a process that runs already, and in a command that takes no preload."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness.alloc_calls import CALLS, PIECE, SIZES, values_at
from harness.heap import long
from harness.pprof import Profile
from harness.probes import copy_libc, has_breakpoint
from harness.processes import wait_until
from harness.workloads import NO_FRAME_POINTERS, compile_for_musl

pytestmark = pytest.mark.usefixtures("privileged")

EXACT = ["--heap", "--heap-rate", 1]
JEMALLOC, TCMALLOC, MIMALLOC = "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"


def slow(*values):
    return [pytest.param(value, marks=long) for value in values]


def installed(name: str) -> Path:
    path = Path(subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip())
    if not path.is_absolute():
        pytest.skip(f"{name} is not installed")
    return path


def own_libraries(folder: Path, allocator: str = "") -> list[str]:
    """The start of a command that maps no library of the machine's in which a probe would go."""
    copy_libc(folder)
    shutil.copy(installed("libgcc_s.so.1"), folder)
    preload = [f"LD_PRELOAD={shutil.copy(installed(allocator), folder)}"] if allocator else []
    return ["env", f"LD_LIBRARY_PATH={folder}", *preload]


def assert_calls(run) -> None:
    samples = run.samples
    assert {leaf: values_at(samples, leaf) for leaf in CALLS} == CALLS
    assert values_at(samples, "by_mmap")[1::2] == (4 * PIECE, 3 * PIECE)
    assert values_at(samples, "to_be_moved")[3] == 0
    # Nothing that the allocator does for itself is counted. The rest is for the threads' start.
    known = sum(values_at(samples, leaf)[3] for leaf in [*CALLS, "by_mmap"])
    assert sum(sample.values[3] for sample in samples) - known < 4096, samples
    assert all("main" in sample.names for sample in samples if sample.names[0] in CALLS)
    assert "not seen to return" not in run.stderr


def record_between_gates(cbpfprof, target, *flags):
    with cbpfprof.recording(*flags, "-p", target.at_gate().pid) as run:
        target.release()
        target.at_gate()
    target.finish()
    return run


@pytest.fixture
def calls(workload) -> Path:
    return workload("alloc_calls", NO_FRAME_POINTERS)


@pytest.fixture
def static_calls(workload) -> Path:
    return workload("alloc_calls", "-static", "-DIS_STATIC")


@pytest.mark.parametrize("allocator", ["", JEMALLOC, *slow(TCMALLOC, MIMALLOC)])
def test_every_call_counts_once(cbpfprof, calls, spawn, allocator):
    target = spawn(*own_libraries(cbpfprof.folder, allocator), calls, "calls")
    assert_calls(record_between_gates(cbpfprof, target, *EXACT))


@long
def test_shared_musl(cbpfprof, spawn, tool):
    tool("musl-gcc")
    loader = shutil.copy(next(Path("/lib").glob("ld-musl-*.so.1")), cbpfprof.folder)
    program = compile_for_musl(cbpfprof.folder, "alloc_calls", f"-Wl,-dynamic-linker,{loader}")
    assert_calls(record_between_gates(cbpfprof, spawn(program, "calls"), *EXACT))


def test_a_static_command_is_probed_from_its_start(cbpfprof, static_calls):
    run = cbpfprof.record(*EXACT, "--", static_calls, "calls")
    assert {leaf: values_at(run.samples, leaf) for leaf in CALLS} == CALLS


@long
def test_static_musl(cbpfprof, spawn, tool):
    tool("musl-gcc")
    program = compile_for_musl(cbpfprof.folder, "alloc_calls", "-static", "-DIS_STATIC")
    assert_calls(record_between_gates(cbpfprof, spawn(program, "calls"), *EXACT))


@long
@pytest.mark.parametrize("prefix", ["", "_rjem_"])
@pytest.mark.parametrize("is_command", [False, True])
def test_jemalloc_linked_in(cbpfprof, workload, spawn, prefix, is_command):
    names = ["malloc", "calloc", "realloc", "free", "aligned_alloc", "memalign", "posix_memalign"]
    archive = cbpfprof.folder / "jemalloc.a"
    renames = [f"--redefine-sym={name}={prefix}{name}" for name in names if prefix]
    subprocess.run(["objcopy", *renames, installed("libjemalloc_pic.a"), archive], check=True)
    defines = [f"-D{name}={prefix}{name}" for name in names if prefix]
    defines.append("-DLACKS_REALLOCARRAY")
    program = workload("alloc_calls", *defines, str(archive), "-lm")
    command = [*own_libraries(cbpfprof.folder), program, "calls"]
    if is_command:
        run = cbpfprof.record(*EXACT, "--", *command[2:])
    else:
        run = record_between_gates(cbpfprof, spawn(*command), *EXACT)
    assert {leaf: values_at(run.samples, leaf) for leaf in CALLS} == CALLS
    assert sum(sample.values[3] for sample in run.samples.under("by_malloc")) == SIZES


@long
def test_an_inlined_free_does_not_look_like_a_leak(cbpfprof, workload, spawn):
    """Link-time optimization leaves only calls of the slow path, as this macro does."""
    archive = str(installed("libjemalloc_pic.a"))
    program = workload("alloc_calls", "-Dfree=je_free_default", archive, "-lm")
    target = spawn(*own_libraries(cbpfprof.folder), program, "calls")
    run = record_between_gates(cbpfprof, target, *EXACT)
    assert f"{program} has jemalloc inlined" in run.stderr
    assert values_at(run.samples, "by_malloc") == ()
    assert values_at(run.samples, "by_mmap")[3] == 3 * PIECE


def test_a_stripped_static_program_is_refused(cbpfprof, static_calls, spawn):
    stripped = cbpfprof.folder / "stripped"
    subprocess.run(["strip", static_calls, "-o", stripped], check=True)
    target = spawn(stripped, "calls").at_gate()
    for words in (["--", stripped, "calls"], ["-p", target.pid]):
        result = cbpfprof.run("--heap", *words)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{stripped} is linked statically and stripped" in result.stderr


@pytest.mark.parametrize("allocator", [JEMALLOC, *slow("", TCMALLOC)])
def test_operators_and_the_ways_out_of_them(cbpfprof, workload, spawn, allocator):
    program = workload("alloc_throws.cc", NO_FRAME_POINTERS)
    target = spawn(*own_libraries(cbpfprof.folder, allocator), program, stderr=subprocess.DEVNULL)
    run = record_between_gates(cbpfprof, target, *EXACT)
    assert values_at(run.samples, "by_operators") == (10, 6000 + 4096, 2, 2024)
    assert values_at(run.samples, "afterwards") == (3, 999, 3, 999)
    assert "not seen to return" not in run.stderr


@long
def test_a_reallocated_address_that_another_thread_reuses(cbpfprof, calls, spawn):
    shared = "GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"
    target = spawn(*own_libraries(cbpfprof.folder), shared, calls, "race")
    run = record_between_gates(cbpfprof, target, *EXACT)
    assert values_at(run.samples, "racer") == (8000, 4000 * 11000, 40, 40 * 9000)


@long
def test_an_estimate_is_within_chance_and_a_busy_target_is_warned_of(cbpfprof, calls, spawn):
    pairs = 640_000
    target = spawn(*own_libraries(cbpfprof.folder), calls, "loop", pairs).at_gate()
    with cbpfprof.recording("--heap", "--heap-rate", "16K", "-p", target.pid) as run:
        target.release()
        target.read_line()
    objects, size, *held = values_at(run.samples, "by_malloc")
    # About 10,000 samples: the standard errors are 1% of the bytes and 1.5% of the objects.
    assert size == pytest.approx(pairs * 264, rel=0.06)
    assert objects == pytest.approx(pairs, rel=0.09)
    assert held == [0, 0]
    assert re.search(r"slows the target much.*--heap -- COMMAND", run.stderr)


@long
def test_only_the_target_is_probed_and_it_outlives_a_killed_profiler(cbpfprof, workload, spawn):
    program = workload("alloc_throws.cc", NO_FRAME_POINTERS)
    command = [*own_libraries(cbpfprof.folder, JEMALLOC), program, 30_000]
    target, stranger = (spawn(*command).at_gate() for _ in range(2))
    library = cbpfprof.folder / JEMALLOC
    flags = ["--heap", "-q", "-o", cbpfprof.folder / "out.pb.gz", "-p", target.pid]
    profiler = spawn(*cbpfprof.command(*flags, "--", "sh", "-c", "echo ready; read -r _")).at_gate()
    assert [has_breakpoint(each.pid, library) for each in (target, stranger)] == [True, False]
    target.release()
    os.kill(profiler.pid, signal.SIGKILL)
    wait_until(lambda: not has_breakpoint(target.pid, library))
    target.finish()


@long
def test_a_library_that_is_loaded_later(cbpfprof, calls, spawn):
    library = Path(shutil.copy(installed(MIMALLOC), cbpfprof.folder))
    target = spawn(*own_libraries(cbpfprof.folder), calls, "load", library).at_gate()
    with cbpfprof.recording(*EXACT, "-p", target.pid) as run:
        target.release()
        target.at_gate()
        wait_until(lambda: "first moments" in (run.folder / "stderr").read_text())
        target.release()
        target.at_gate()
    assert values_at(run.samples, "from_library") == (1, 4242, 1, 4242)


@long
def test_a_child_that_runs_another_program_in_a_root_of_its_own(cbpfprof, static_calls, spawn):
    root = cbpfprof.folder / "root"
    root.mkdir()
    shutil.copy(static_calls, root / "calls")
    script = f"echo ready; read -r _; unshare -pf --root {root} /calls calls; read -r _"
    target = spawn(*own_libraries(cbpfprof.folder), "sh", "-c", script).at_gate()
    with cbpfprof.recording(*EXACT, "-p", target.pid) as run:
        target.release()
        target.at_gate()
        wait_until(lambda: "first moments" in (run.folder / "stderr").read_text())
        target.release()
        target.at_gate()
    assert values_at(run.samples, "by_calloc") == CALLS["by_calloc"]


@long
def test_a_process_whose_libraries_are_on_an_overlay(cbpfprof, calls, spawn):
    lower, empty, merged = (cbpfprof.folder / name for name in ("lower", "empty", "merged"))
    for folder in (lower, empty, merged):
        folder.mkdir()
    own_libraries(lower, JEMALLOC)
    script = f"mount -t overlay -o lowerdir={lower}:{empty} none {merged} && "
    script += f"LD_LIBRARY_PATH={merged} LD_PRELOAD={JEMALLOC} exec {calls} calls"
    target = spawn("unshare", "-m", "sh", "-c", script)
    assert_calls(record_between_gates(cbpfprof, target, *EXACT))


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@long
def test_a_set_user_id_command(cbpfprof, workload, spawn, public_folder):
    if os.statvfs(public_folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    copy_libc(public_folder)
    built = workload("alloc_calls", f"-Wl,-rpath,{public_folder}")
    program = Path(shutil.copy(built, public_folder))
    os.chown(program, 65534, -1)
    program.chmod(0o4755)
    log, path = cbpfprof.folder / "log", cbpfprof.folder / "out.pb.gz"
    with log.open("wb") as stderr:
        run = spawn(*cbpfprof.command(*EXACT, "-o", path, "--", program, "calls"), stderr=stderr)
    run.at_gate()
    wait_until(lambda: "first moments" in log.read_text())
    run.finish()
    assert values_at(Profile(path).samples, "by_calloc") == CALLS["by_calloc"]


@long
def test_a_leak_in_python_names_its_function(cbpfprof, spawn):
    script = """
def hoard():
    return [bytes(100_000) for _ in range(50)]
print("ready", flush=True); input()
kept = hoard()
print("ready", flush=True); input()
"""
    target = spawn(*own_libraries(cbpfprof.folder), sys.executable, "-c", script).at_gate()
    with cbpfprof.recording(*EXACT, "-p", target.pid) as run:
        target.release()
        target.at_gate()
    held = run.samples.where(lambda sample: any("hoard" in name for name in sample.names))
    assert 5_000_000 <= sum(sample.values[3] for sample in held) < 5_010_000


CGO_PROGRAM = """package main
/*
#include <stdlib.h>
void *volatile sink;
__attribute__((noinline)) void keep_in_c(void) { free(sink = malloc(500)); sink = malloc(1000); }
*/
import "C"
import "fmt"
var kept []byte
func gate() { fmt.Println("ready"); fmt.Scanln() }
func main() { gate(); C.keep_in_c(); kept = make([]byte, 200<<20); gate() }
"""


@long
@pytest.mark.parametrize("linking", ["", "-s -w", "-linkmode=external -extldflags=-static"])
def test_a_go_program_shows_its_c_heap_and_not_gos_mappings(cbpfprof, spawn, linking):
    (cbpfprof.folder / "main.go").write_text(CGO_PROGRAM)
    go = shutil.which("go") or pytest.skip("go is not installed")
    build = [go, "build", f"-ldflags={linking}", "-o", "mixed", "main.go"]
    subprocess.run(build, cwd=cbpfprof.folder, check=True)
    target = spawn(*own_libraries(cbpfprof.folder), cbpfprof.folder / "mixed")
    samples = record_between_gates(cbpfprof, target, *EXACT).samples
    in_c = {tuple(sample.values) for sample in samples.under("runtime.asmcgocall")}
    assert in_c >= {(1, 500, 0, 0), (1, 1000, 1, 1000)}
    # The linker has turned Go's own sampling off, so its 200 MiB could come only from a mapping.
    assert sum(sample.values[3] for sample in samples) < 1 << 20


@long
def test_a_thousand_threads_take_a_descriptor_each(cbpfprof, spawn):
    script = """
import threading
threading.stack_size(256 << 10)
for _ in range(1000):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True); input()
"""
    target = spawn(*own_libraries(cbpfprof.folder, JEMALLOC), sys.executable, "-c", script)
    with cbpfprof.recording("--heap", "-p", target.at_gate().pid) as run:
        descriptors = len(os.listdir(f"/proc/{run.process.pid}/fd"))
    assert 1000 < descriptors < 2300  # before Linux 6.12 there are two for each
