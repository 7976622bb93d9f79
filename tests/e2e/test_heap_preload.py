"""The heap sampler that runs inside a process: under a command, and under the agent."""

import math
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.heap import long
from harness.pprof import Profile, Samples
from harness.processes import wait_until
from harness.workloads import NO_FRAME_POINTERS, compile_for_musl

EXACT = ["--heap", "--heap-rate", "1"]
CHUNK = 65536
PLAIN_SITES = ["malloc", "calloc", "reallocarray", "aligned_alloc", "memalign", "valloc", "strdup"]
PLAIN_SITES += ["posix_memalign", "failed_realloc"]
NEW_SITES = ["new_plain", "new_array", "new_nothrow", "new_aligned", "new_all"]
ALLOCATORS = {
    "libjemalloc.so.2": ["mallocx", "dallocx"],
    "libtcmalloc_minimal.so.4": ["tc_malloc", "tc_free"],
    "libmimalloc.so.2": ["mi_malloc", "mi_free"],
}
CGO_PROGRAM = """package main
/*
#include <stdlib.h>
#include <sys/mman.h>
void *volatile sink;
__attribute__((noinline)) void keep_in_c(void) {
    sink = malloc(1000);
    sink = mmap(0, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
*/
import "C"
func main() { C.keep_in_c() }
"""


def values(samples: Samples, function: str) -> list[int]:
    """Objects and bytes allocated, and objects and bytes in use."""
    return [sum(sample.values[i] for sample in samples.under(function)) for i in range(4)]


def assert_exact_calls(samples: Samples) -> None:
    for site in PLAIN_SITES:
        assert values(samples, f"by_{site}") == [10, 10000, 1, 1000], site
    assert values(samples, "by_realloc") == [20, 10100, 1, 1000]
    assert values(samples, "map_with_hole")[3] == 3 * CHUNK
    assert values(samples, "map_and_grow")[3] == 5 * CHUNK
    assert values(samples, "map_nothing") == [1, 2 * CHUNK, 0, 0]
    assert {sample.names[0] for sample in samples.under("by_malloc")} == {"by_malloc"}
    assert all("main" in sample.names for sample in samples.under("by_calloc"))


def assert_exact_operators(samples: Samples) -> None:
    for site in NEW_SITES:
        assert values(samples, site) == [10, 10240, 1, 1024], site


def with_allocator(name: str) -> list[str]:
    probe = subprocess.run(["true"], env={"LD_PRELOAD": name}, capture_output=True, check=True)
    if probe.stderr:
        pytest.skip(f"{name} is not installed")
    return ["env", f"LD_PRELOAD={name}"]


@pytest.fixture
def calls(workload) -> Path:
    return workload("heap_calls", NO_FRAME_POINTERS)


@pytest.fixture
def library(cbpfprof, tmp_path) -> Path:
    path = tmp_path / "libcbpfprof-heap.so"
    assert cbpfprof.run("preload", path).returncode == 0
    return path


def test_every_call_counts_once_also_after_an_exception_and_a_longjmp(cbpfprof, calls, workload):
    script = f"{calls} all && {workload('heap_new.cc')}"
    recording = cbpfprof.record(*EXACT, "--", "sh", "-c", script)
    assert_exact_calls(recording.samples)
    assert_exact_operators(recording.samples)
    assert "warning" not in recording.stderr


def test_lookups_find_what_they_would_without_the_sampler(workload, library):
    program = workload("heap_lookups")
    plain = subprocess.check_output([program], env={})
    assert b"mallocx: 0" in plain
    assert subprocess.check_output([program], env={"LD_PRELOAD": str(library)}) == plain


def test_a_free_that_passes_over_the_preloaded_library_is_seen(cbpfprof, workload):
    plugin = workload("heap_lookups", "-shared", "-fPIC")
    samples = cbpfprof.record(*EXACT, "--", workload("heap_lookups"), plugin).samples
    assert values(samples, "for_others") == [2, 2000, 0, 0]
    assert values(samples, "map_for_others") == [1, CHUNK, 0, 0]
    assert values(samples, "plugin_release") == [1, 100, 1, 100]


LEAKING_SCRIPT = """
kept = []
def leak(): kept.append(bytearray(1 << 20))
def decoy(): bytearray(1 << 20)
for _ in range(16): leak(), decoy()
"""


@pytest.mark.parametrize(
    ("name", "held_mib"), [("python3", 16), pytest.param("host", 0, marks=long)]
)
def test_python_ends_with_what_it_held_before_its_clean_up(cbpfprof, tmp_path, name, held_mib):
    """Under another name it stands for a program that embeds Python, and might live on."""
    (tmp_path / name).symlink_to("/usr/bin/python3")
    flags = ["--heap", "--heap-rate", "16K", "--", tmp_path / name, "-S", "-c", LEAKING_SCRIPT]
    samples = cbpfprof.record(*flags).samples
    large = [sample for sample in samples if "PyByteArray_Resize" in sample.names]
    assert sum(sample.values[1] for sample in large) >> 20 == 32
    assert sum(sample.values[3] for sample in large) >> 20 == held_mib


def test_a_wrapper_that_drops_the_sampler_is_named(cbpfprof, calls):
    recording = cbpfprof.record("--heap", "--", "env", "-i", calls, "all")
    assert f"misses the allocations of {calls}" in recording.stderr


def test_the_same_library_serves_musl(cbpfprof, tmp_path):
    if not shutil.which("musl-gcc"):
        pytest.skip("musl-gcc is not installed")
    program = compile_for_musl(tmp_path, "heap_calls")
    samples = cbpfprof.record(*EXACT, "--", program, "all").samples
    for site in ("malloc", "calloc", "realloc", "posix_memalign", "valloc"):
        assert values(samples, f"by_{site}")[2:] == [1, 1000], site
    assert values(samples, "by_calloc")[:2] == [10, 10000]


def assert_unbiased(samples: Samples, total: int, rate: int) -> None:
    for site in ("small_blocks", "zeroed_blocks", "large_blocks"):
        _, allocated, _, held = values(samples, site)
        assert abs(allocated - total) < 6 * math.sqrt(total * rate), site
        assert held == 0


def test_estimates_have_no_bias(cbpfprof, calls):
    total, rate = 300_000_000, 65536
    recording = cbpfprof.record("--heap", "--heap-rate", rate, "--", calls, "sizes", total)
    assert_unbiased(recording.samples, total, rate)


def test_the_library_needs_no_other_and_no_symbol_version(library):
    headers = subprocess.check_output(["readelf", "-dW", "--notes", library], text=True)
    assert not re.search("NEEDED|VERNEED|TEXTREL", headers)
    assert re.findall(r"Provider: otel_memory\s+Name: (\w+)", headers) == ["alloc", "free"]


def test_a_file_name_that_the_agent_would_not_know_is_refused(cbpfprof, tmp_path):
    result = cbpfprof.run("preload", tmp_path / "sampler.so")
    assert result.returncode == 2
    assert "libcbpfprof-heap.so" in result.stderr


@long
@pytest.mark.parametrize("name", ALLOCATORS)
def test_a_program_keeps_its_own_allocator(cbpfprof, calls, workload, name):
    # Debian's mimalloc aborts where operator new fails, with or without us.
    operators = f"{workload('heap_new.cc')} {'safe' if 'mimalloc' in name else ''}"
    script = f"grep -q {name} /proc/$$/maps && {calls} all {' '.join(ALLOCATORS[name])}"
    recording = cbpfprof.record(
        *EXACT, "--", "sh", "-c", f"{script} && {operators}", prefix=with_allocator(name)
    )
    assert_exact_calls(recording.samples)
    assert_exact_operators(recording.samples)
    assert values(recording.samples, "by_own_names") == [10, 10000, 1, 1000]


@long
@pytest.mark.parametrize("name", ALLOCATORS)
def test_estimates_have_no_bias_with_another_allocator(cbpfprof, calls, name):
    total, rate = 300_000_000, 65536
    flags = ["--heap", "--heap-rate", rate, "--", calls, "sizes", total]
    assert_unbiased(cbpfprof.record(*flags, prefix=with_allocator(name)).samples, total, rate)


@long
def test_weak_references_to_a_real_allocator_count(cbpfprof, workload):
    flags = [*EXACT, "--", workload("heap_lookups")]
    recording = cbpfprof.record(*flags, prefix=with_allocator("libjemalloc.so.2"))
    assert "weak: 1 1" in recording.stdout
    assert values(recording.samples, "for_others") == [1, 1000, 0, 0]
    assert recording.samples.where(
        lambda sample: sample.names[0] == "by_weak_references" and sample.values[3] == 1000
    )


@long
def test_operators_work_in_a_library_that_a_c_program_loads(cbpfprof, workload):
    plugin = workload("heap_new.cc", "-shared", "-fPIC")
    code = f"import ctypes, sys; sys.exit(ctypes.CDLL('{plugin}').run_operators(1))"
    flags = [*EXACT, "--", "/usr/bin/python3", "-S", "-c", code]
    assert_exact_operators(cbpfprof.record(*flags).samples)


@long
def test_an_allocator_that_jumps_to_another_counts_once(cbpfprof, calls, workload):
    with_allocator("libtcmalloc_minimal.so.4")
    flags = ["-shared", "-fPIC", "-foptimize-sibling-calls", "-l:libtcmalloc_minimal.so.4"]
    prefix = with_allocator(f"{workload('heap_shim', *flags)}:libtcmalloc_minimal.so.4")
    total, rate = 300_000_000, 65536
    flags = ["--heap", "--heap-rate", rate, "--", calls, "sizes", total]
    assert_unbiased(cbpfprof.record(*flags, prefix=prefix).samples, total, rate)


@long
def test_signal_handlers_may_map_memory_in_the_midst_of_a_call(cbpfprof, calls):
    recording = cbpfprof.record(*EXACT, "--", calls, "signals", 100_000)
    handled = int(recording.stdout)
    assert handled > 0
    assert values(recording.samples, "map_in_handler") == [handled, handled * CHUNK, 0, 0]
    calls_alone = recording.samples.where(lambda sample: "map_in_handler" not in sample.names)
    assert values(calls_alone, "by_malloc") == [100_000, 100_000_000, 0, 0]


@pytest.fixture
def linked_in(workload) -> Path:
    archive = subprocess.check_output(["cc", "-print-file-name=libjemalloc.a"], text=True).strip()
    if not os.path.isabs(archive):
        pytest.skip("libjemalloc-dev is not installed")
    return workload("heap_calls", archive, "-lm")


@long
def test_the_mappings_of_a_linked_in_allocator_are_not_counted(cbpfprof, linked_in):
    samples = cbpfprof.record(*EXACT, "--", linked_in, "all").samples
    assert values(samples, "by_malloc") == [10, 10000, 1, 1000]
    assert sum(sample.values[3] for sample in samples) < 16 * CHUNK


@long
def test_children_of_one_parent_sample_independently(cbpfprof, calls):
    samples = cbpfprof.record("--heap", "--heap-rate", 2000, "--", calls, "fork", 300).samples
    # A child's block is sampled with a chance of 0.39: in 118 children, give or take 8.5.
    assert 65 < len(samples.under("by_malloc").label_values("pid")) < 171


@long
def test_no_free_is_missed_among_a_million_blocks(cbpfprof, calls):
    recording = cbpfprof.record(*EXACT, "--", calls, "hold", 1_000_000)
    assert values(recording.samples, "small_blocks")[2:] == [1, 40]


@long
def test_another_user_can_exec_after_we_were_killed(cbpfprof, tmp_path):
    script = "echo ready; read -r _; env true && grep -c cbpfprof-heap /proc/self/maps"
    line = cbpfprof.command("--heap", "--user", "nobody", "-o", tmp_path / "out.pb.gz", "--")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*line, "sh", "-c", script], cwd="/", text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        os.kill(process.pid, signal.SIGKILL)
        stdout, stderr = process.communicate("\n", timeout=30)
    assert int(stdout) > 0
    assert "preload" not in stderr


@long
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_still_runs(workload, library, sanitizer):
    command = [workload("heap_new.cc", f"-fsanitize={sanitizer}"), "safe"]
    plain = {"ASAN_OPTIONS": "detect_leaks=0:new_delete_type_mismatch=0"}
    if subprocess.run(command, env=plain, check=False).returncode:
        pytest.skip("this sanitizer does not run here")
    subprocess.run(command, env=plain | {"LD_PRELOAD": str(library)}, check=True)


AGENT_FLAGS = ("--collect", "heap", "--listen", "127.0.0.1:0", "--store", "store")


def start_service(spawn, calls: Path, library: Path):
    return spawn("env", f"LD_PRELOAD={library}", "CBPFPROF_HEAP_RATE=1", calls, "serve").at_gate()


def leak_and_read(agent: Agent, service, path: Path) -> list[int]:
    service.release()
    service.at_gate()
    path.write_bytes(agent.fetch("/debug/pprof/heap"))
    return values(Profile(path).samples.where(pid=service.pid), "by_malloc")


@long
def test_the_agent_follows_each_copy_and_lets_go_of_it(spawn, calls, library, tmp_path):
    later, fake = tmp_path / "later-cbpfprof-heap.so", tmp_path / "fake-cbpfprof-heap.so"
    shutil.copy(library, later)
    fake.write_bytes(library.read_bytes().replace(b"cbpfprof hooks", b"someone else's"))
    early = start_service(spawn, calls, library)
    early.release()
    early.at_gate()
    library.unlink()
    with Agent(tmp_path, *AGENT_FLAGS) as agent:
        agent.wait_for_log(f"map {library}.*before now are not known")
        assert leak_and_read(agent, early, tmp_path / "heap") == [1, 1000, 1, 1000]
        start_service(spawn, calls, fake)
        agent.wait_for_log(f"map {fake} get no heap profile")
        late = start_service(spawn, calls, later)
        agent.wait_for_log(f"following.*{later}")
        assert leak_and_read(agent, late, tmp_path / "heap") == [1, 1000, 1, 1000]

        def links() -> int:
            names = [os.path.realpath(fd) for fd in Path(f"/proc/{agent.pid}/fd").iterdir()]
            return sum("bpf_link" in name or "perf_event" in name for name in names)

        before = links()
        late.stop()
        wait_until(lambda: links() < before)
        assert leak_and_read(agent, early, tmp_path / "heap") == [2, 2000, 2, 2000]


@long
@pytest.mark.parametrize("flag", ["-p", "--comm"])
def test_an_agent_with_a_target_leaves_other_copies_alone(spawn, calls, library, tmp_path, flag):
    early, late, last = (tmp_path / f"{name}-{library.name}" for name in ("early", "late", "last"))
    for copy in (early, late, last):
        shutil.copy(library, copy)
    chosen = shutil.copy(calls, tmp_path / "chosen")
    start_service(spawn, calls, early)
    script = f"echo ready; read -r _; LD_PRELOAD={last} {chosen} serve; :"
    target = spawn("env", f"LD_PRELOAD={library}", "sh", "-c", script).at_gate()
    start_service(spawn, chosen, library)
    with Agent(tmp_path, *AGENT_FLAGS, flag, target.pid if flag == "-p" else "^chosen$") as agent:
        agent.wait_for_log(f"following.*{library}")
        start_service(spawn, calls, late)
        target.release()
        agent.wait_for_log(f"following.*{last}")
        assert agent.log.count("following the heaps") == 2


@long
def test_the_agent_names_a_linked_in_allocator(spawn, calls, linked_in, library, tmp_path):
    start_service(spawn, calls, library)
    with Agent(tmp_path, *AGENT_FLAGS) as agent:
        agent.wait_for_log("following")
        start_service(spawn, linked_in, library)
        agent.wait_for_log(f"sees no block of {re.escape(str(linked_in))}")
        assert agent.log.count("sees no block") == 1


@long
def test_containers_that_share_a_layer_count_each_block_once(spawn, calls, library, tmp_path):
    for name in ("layer", "empty", "root"):
        (tmp_path / name).mkdir()
    library.rename(tmp_path / "layer" / library.name)
    inside = tmp_path / "root" / library.name
    mount = f"mount -t overlay -o lowerdir={tmp_path}/layer:{tmp_path}/empty none {inside.parent}"
    if subprocess.run(["unshare", "-m", "sh", "-c", mount], check=False).returncode:
        pytest.skip("an overlay cannot be mounted here")
    script = f"{mount} && LD_PRELOAD={inside} CBPFPROF_HEAP_RATE=1 exec {calls} serve"
    with Agent(tmp_path, *AGENT_FLAGS) as agent:
        services = [spawn("unshare", "-m", "sh", "-c", script).at_gate() for _ in range(2)]
        agent.wait_for_log(f"following.*{inside}", 2)
        for service in services:
            assert leak_and_read(agent, service, tmp_path / "heap") == [1, 1000, 1, 1000]


@long
def test_a_go_program_shows_its_c_memory_and_not_gos_mappings(cbpfprof, tmp_path):
    (tmp_path / "main.go").write_text(CGO_PROGRAM)
    go = shutil.which("go") or pytest.skip("go is not installed")
    subprocess.run([go, "build", "-o", "mixed", "main.go"], cwd=tmp_path, check=True)
    samples = cbpfprof.record(*EXACT, "--", tmp_path / "mixed").samples
    assert values(samples, "keep_in_c")[2:] == [2, 1000 + CHUNK]
    assert not samples.under("x_cgo_mmap")
