"""Every BPF program passes each kernel's verifier, and the sampler takes a whole stack there."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from guest.kernel import Kernel
from guest.remote import Remote, arm64_root
from harness import stacks
from harness.alloc_calls import CALLS, values_at
from harness.go import STRIPPED, Go
from harness.runtimes import WALKED
from harness.workloads import NO_FRAME_POINTERS, compile_workload

BUILD = Path(os.environ["CBPFPROF_BUILD"])
# Each mode, and its programs that every walker has too.
MODES = {
    "--wall": ["on_sample", "on_switch"],
    "--probe=kernel:do_exit": ["on_probe"],
    "--event=faults,raw:sched_process_exit,syscalls:sys_enter_sync": [
        "on_event",
        "on_raw_hit",
        "on_hit",
    ],
    "--heap": ["on_heap_hook"],
    "--heap --pid=$(cat sleeper)": ["on_alloc_probe"],
}
LOADED = "grep bpf_prog_ /proc/kallsyms"


def kind_of(program):
    """The programs for a run's first to eighth event differ only in that number."""
    return re.sub(r"_\d$", "", program)


class Machine:
    def __init__(self, name, folder):
        self.arch = "arm64" if name == "arm64" else "amd64"
        self.build = BUILD / "arm64" if self.arch == "arm64" else BUILD
        self.cross = "aarch64-linux-gnu-" if self.arch == "arm64" else ""
        root = arm64_root() if self.arch == "arm64" else Path("/")
        stacks.other_roots[:] = [root]
        kernel = Kernel("6.1" if self.arch == "arm64" else name, self.arch)
        self.guest = Remote(kernel, root, folder, counts_time=False)
        self.guest.put(self.build / "cbpfprof", Path("/usr/bin/cbpfprof"))
        self.guest.run("mount", "-t", "tracefs", "tracefs", "/sys/kernel/tracing")
        self.guest.run("sysctl", "net.core.bpf_jit_kallsyms=1")
        self.guest.shell("/bin/sleep 9999 </dev/null >/dev/null 2>&1 & echo $! >sleeper")

    def programs(self):
        """The functions of the sampler's object that have a section of their own."""
        command = ["readelf", "-SsW", self.build / "bpf/sampler.bpf.o"]
        table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        (shared,) = re.findall(r"(\d+)\] \.text ", table)
        functions = re.findall(r" FUNC +\w+ +\w+ +(\d+) (\w+)", table)
        return {kind_of(name) for section, name in functions if section != shared}

    def loaded_with(self, mode, runtime):
        """The programs in the kernel during a run. A runtime's name in it loads that walker."""
        command = f"cbpfprof --verbose -o out.pb.gz {mode} -- sh -c '{LOADED}' {runtime}"
        result = self.guest.run("sh", "-c", command)
        # The arm64 guest's shell is a static busybox, whose allocator has no symbols.
        expected = "no samples: the target allocated|--heap: /guest/busybox is linked statically"
        assert not re.search(f"warning: (?!{expected})", result.stderr)
        # A walker that no process needs is refused in silence, and its programs linger a little.
        assert "failed to load" not in result.stderr, f"{runtime} {mode}: {result.stderr[-3000:]}"
        # Linux 5.10 lists a program twice, at one address.
        programs = dict(re.findall(r"(\w+) . bpf_prog_[0-9a-f]+_(\w+)", result.stdout))
        return Counter(map(kind_of, programs.values()))


@pytest.fixture(scope="module", params=os.environ["CBPFPROF_KERNELS"].split())
def machine(request, tmp_path_factory):
    started = Machine(request.param, tmp_path_factory.mktemp("shared"))
    yield started
    started.guest.close()


def test_a_stack_without_frame_pointers_is_whole(machine, tmp_path):
    spin = compile_workload(tmp_path, "spin", NO_FRAME_POINTERS, cross=machine.cross)
    run = machine.guest.record("-F", 99, "--", machine.guest.put(spin), 500)

    assert run.samples.where(lambda s: stacks.shape(s) == ("hot", *stacks.MAIN)).total > 0


@pytest.mark.parametrize("linking", [[], ["-static"]], ids=["preloaded", "probed"])
def test_a_heap_profile_is_exact(machine, tmp_path, linking):
    held = compile_workload(tmp_path, "heap_held", NO_FRAME_POINTERS, *linking, cross=machine.cross)
    flags = ["--heap", "--heap-rate", 1, "--heap-blocks", 4096]
    samples = machine.guest.record(*flags, "--", machine.guest.put(held), "burst", 500).samples

    assert values_at(samples, "keep") == (500, 500 * 24, 500, 500 * 24)
    assert values_at(samples, "churn") == (500, 500 * 100, 0, 0)


def test_probes_count_every_call_of_an_allocator_once(machine, tmp_path):
    flags = ["-static", "-DIS_STATIC"]
    program = compile_workload(tmp_path, "alloc_calls", *flags, cross=machine.cross)
    run = machine.guest.record(
        "--heap", "--heap-rate", 1, "--", machine.guest.put(program), "calls"
    )

    assert {leaf: values_at(run.samples, leaf) for leaf in CALLS} == CALLS
    assert all("main" in sample.names for sample in run.samples if sample.names[0] in CALLS)


def test_an_agent_keeps_two_streams(machine, tmp_path):
    """The last nap of the workload has no stack until a cut fetches it."""
    waits = compile_workload(tmp_path, "waits", NO_FRAME_POINTERS, cross=machine.cross)
    python = "python3 -c 'import time\nwhile True: time.sleep(0.01)'"
    result = machine.guest.shell(f"""
        cbpfprof agent --collect cpu,off-cpu --interval 1s --store streams 2>log & agent=$!
        {python} & target=$!
        for try in $(seq 120); do
            grep -q 'info: started' log &&
                [ $({LOADED} | grep _on_switch | cut -d' ' -f1 | sort -u | wc -l) = 2 ] &&
                echo loaded && break
            sleep 1
        done
        kill $target
        printf '\\n\\n' | {machine.guest.put(waits)} lull 5000 >/dev/null
        kill $agent; wait $agent; cat log >&2
        cbpfprof query --store streams --sample-type off_cpu --label thread_comm=lull --folded -
    """)
    loaded, *lines = result.stdout.splitlines()
    assert (result.returncode, loaded) == (0, "loaded"), result.stderr
    rested = [int(line.split()[-1]) for line in lines if ";rest_often;rest;" in line]
    assert sum(rested) > 4.8e9, result.stdout + result.stderr


def test_every_program_loads(machine):
    seen = set()
    for runtime in WALKED:
        for mode, takers in MODES.items():
            loaded = machine.loaded_with(mode, runtime)
            assert {loaded[name] for name in takers} == {2}, runtime
            seen |= set(loaded)

    assert machine.programs() - seen == ({"on_new_mapping"} if machine.arch == "amd64" else set())


def test_a_go_heap_is_read_while_it_runs_and_as_it_exits(machine, tmp_path):
    go = Go(shutil.which("go") or pytest.skip("go is not installed"), tmp_path)
    go.environment["GOARCH"] = machine.arch
    go.run("build", STRIPPED, "-o", tmp_path, "./brief", "./hoard")
    brief, hoard = (machine.guest.put(tmp_path / name) for name in ("brief", "hoard"))
    result = machine.guest.shell(f"""
        mkfifo lines ready; {hoard} wait own <>lines >ready & target=$!
        echo >lines; head -2 ready >/dev/null
        cbpfprof --verbose --heap --folded - -- {brief}
        cbpfprof --heap --folded - -p $target -d 0.1
        cbpfprof --heap --folded - -p $target -- sh -c "sleep 3; kill -9 $target; sleep 1"
    """)
    mebibytes = Counter()
    for stack, value in (line.rsplit(" ", 1) for line in result.stdout.splitlines()):
        mebibytes[stack.split(";")[-1], int(value) >> 20] += 1
    assert mebibytes["main.main", 16] == 1, result.stdout + result.stderr[-6000:]
    assert mebibytes["main.grow", 8] == 2, result.stdout + result.stderr[-6000:]


def test_the_heap_samplers_hooks_reach_a_command_and_the_agent(machine, tmp_path):
    """Before Linux 6.6 they are attached by perf events, and since then by a link."""
    calls = compile_workload(tmp_path, "heap_calls", NO_FRAME_POINTERS, cross=machine.cross)
    calls = machine.guest.put(calls)
    result = machine.guest.shell(f"""
        cbpfprof --heap --heap-rate 1 --folded - -- {calls} all
        cbpfprof preload libcbpfprof-heap.so; mkfifo leaks leaked
        LD_PRELOAD=$PWD/libcbpfprof-heap.so CBPFPROF_HEAP_RATE=1 {calls} serve <>leaks 1<>leaked &
        target=$!; read -r _ <leaked
        cbpfprof agent --collect heap --store heaps 2>heap-log & agent=$!
        for try in $(seq 120); do grep -q 'following the heaps' heap-log && break; sleep 1; done
        for round in 1 2; do echo >leaks; read -r _ <leaked; done
        kill $agent; wait $agent; kill $target; cat heap-log >&2
        cbpfprof query --store heaps --sample-type inuse_space --folded -
    """)
    held = {
        (function, int(line.split()[-1]))
        for line in result.stdout.splitlines()
        for function in re.findall(r";main;(?:.*;)?(by_\w+|map_and_grow)", line)
    }
    wanted = {("by_malloc", 1000), ("by_failed_realloc", 1000), ("map_and_grow", 5 << 16)}
    assert held >= wanted | {("by_malloc", 2000)}, result.stdout + result.stderr[-6000:]
