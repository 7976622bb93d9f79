"""Erlang's and Elixir's own frames."""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

from harness import erlang
from harness.erlang import (
    CALLS_OF_C,
    DIRTY,
    MODULES,
    NORMAL,
    QUIET,
    STALE_CALLS,
    at,
    calls_under,
    erlang_names,
    has_chain,
    located,
    shape,
)
from harness.located import LocatedProfile
from harness.pprof import Samples
from harness.processes import Child, wait_until
from harness.profiler import Profiler
from harness.runtimes import versions

VERSIONS = versions("erlang")
ELIXIRS = versions("elixir")

# Those that need the kernel's unwind tables come last.
SCENES = ["stale", "throw", "deep", "dirty_gc", *CALLS_OF_C, "map"]

thorough = pytest.mark.skipif(
    "CBPFPROF_RUNTIMES" not in os.environ, reason="runs in `make test-runtimes`"
)


@pytest.fixture(scope="module")
def modules(tmp_path_factory) -> Path:
    """Compiled by the system's release, which every later one can load."""
    if not shutil.which("erlc"):
        pytest.skip("erlc is not installed")
    return erlang.compile_modules("erlc", tmp_path_factory.mktemp("erlang"))


@pytest.fixture(scope="module", params=VERSIONS)
def erl(request, modules) -> list[object]:
    return [VERSIONS[request.param], *QUIET, "-pa", modules]


def remove_perf_files(pid: int) -> None:
    for name in (f"perf-{pid}.map", f"jit-{pid}.dump"):
        Path("/tmp", name).unlink(missing_ok=True)


def record_scenes(cbpfprof: Profiler, erl, ms: int, scenes: Iterable[str], *flags: str):
    """Attaches to an emulator, which calls crc32 until the profiler has said what it is."""
    child = Child(*erl, "-run", "shop", "main", ms, "gate", *scenes, "gate")

    def is_known() -> bool:
        child.stdin.write(b"warm\n")
        child.at_gate()
        return bool(re.search("runs Erlang|native frames", (run.folder / "stderr").read_text()))

    try:
        with cbpfprof.recording("--verbose", "-p", child.at_gate().pid, *flags) as run:
            wait_until(is_known)
            child.release()
            child.at_gate()
    finally:
        child.stop()
        remove_perf_files(child.pid)
    return run


@pytest.fixture(scope="module")
def scenes(erl, tmp_path_factory) -> Samples:
    run = record_scenes(Profiler(tmp_path_factory.mktemp("scenes")), erl, 300, SCENES)
    return LocatedProfile(run.path).samples


def assert_share(part: Samples, whole: Samples, least: float) -> None:
    print(f"share {part.total / max(whole.total, 1):.4f} of {whole.total}")
    assert part.total >= least * whole.total > 20, whole


def assert_known_chain(samples: Samples) -> None:
    chain = samples.where(has_chain)
    assert_share(chain, samples, 0.93)
    # Until the kernel has its tables, a stack ends at the scheduler's function.
    assert_share(chain.where(lambda s: shape(s).startswith(NORMAL)), chain, 0.7)


def test_a_known_chain_has_its_names_files_and_lines(cbpfprof, erl):
    run = record_scenes(cbpfprof, erl, 1000, ["chain"])
    samples = LocatedProfile(run.path).samples
    samples = samples.where(lambda s: "crc32_1" not in s.names)
    print(f"of all: {samples.where(has_chain).total / samples.total:.4f}")
    assert_known_chain(samples.where(lambda s: "erts_schedule" not in s.names))
    assert run.stats["runtime_frames_unnamed"] <= 0.01 * run.stats["runtime_frames"]


@pytest.mark.parametrize("scene", CALLS_OF_C)
def test_c_code_stands_under_the_erlang_function_that_called_it(scenes, scene):
    calls = erlang.calls_of_c(scenes, scene)
    assert_share(calls.where(lambda s: shape(s) == CALLS_OF_C[scene][1]), calls, 0.7)


def test_a_collection_stands_under_the_function_that_needed_it(scenes):
    normal = scenes.under("erts_garbage_collect_nobump", "shop:collect/1")
    assert {shape(s) for s in normal if "[truncated]" not in s.names} <= {
        f"{NORMAL} collect/1 {callee}C" for callee in ("", "lists:seq/2 ", "lists:seq_loop/3 ")
    }
    assert normal.total > 0
    dirty = scenes.under("erts_execute_dirty_system_task", "shop:repeat/3")
    dirty = dirty.where(lambda s: "shop:dive/1" not in s.names)
    assert_share(dirty.where(lambda s: shape(s).startswith(f"{DIRTY} sweep/1")), dirty, 0.9)


def test_old_return_addresses_in_a_new_frame_are_no_callers(scenes):
    calls = calls_under(scenes, "shop:alternate/2")
    assert {"wide/1"} <= calls <= STALE_CALLS
    assert any(call.startswith("first/1") for call in calls)
    wide = scenes.under("shop:wide/1")
    assert_share(wide.under("shop:alternate/2"), wide, 0.97)


def test_a_call_that_never_returns_invents_no_callers(scenes):
    calls = calls_under(scenes, "shop:attempt/1")
    assert {"relay/1 fail/1"} <= calls <= {"", "relay/1", "relay/1 fail/1"}


def test_shared_code_stands_for_the_function_that_called_it(scenes):
    puts = scenes.where(lambda s: {"erts_maps_put", "erts_gc_update_map_assoc"} & set(s.names))
    assert_share(puts.under("shop:put_keys/3", "shop:repeat/3"), puts, 0.7)


def test_a_stack_of_megabytes_keeps_both_its_ends(scenes):
    deep = scenes.under("shop:dive/1", "shop:größe/2")
    expected = f"[truncated] {NORMAL} dive/1 [truncated] dive/1 größe/2"
    assert_share(deep.where(lambda s: shape(s) == expected), deep, 0.9)


@thorough
def test_reloaded_code_never_has_its_predecessors_names(cbpfprof, erl):
    run = cbpfprof.record("--", *erl, "-run", "reload", "main", 40)
    named = set()
    for sample in run.samples.where(lambda s: {"reload:odd/1", "reload:even/1"} & set(s.names)):
        numbers = {int(n) for n in re.findall(r"plugin:\w+_(\d+)/", " ".join(sample.names))}
        assert len(numbers) <= 1, sample.names
        assert all(n % 2 == ("reload:odd/1" in sample.names) for n in numbers), sample.names
        named |= numbers
    print(f"{len(named)} of 40 versions were named")
    assert len(named) >= 10


def test_a_module_that_comes_and_goes_unseen_gets_no_name_from_another(cbpfprof, spawn, erl):
    child = spawn(*erl, "-run", "restore", "main").at_gate()

    def is_known() -> bool:
        child.stdin.write(b"warm\n")
        child.at_gate()
        return "runs Erlang" in (run.folder / "stderr").read_text()

    with cbpfprof.recording("--verbose", "-p", child.pid) as run:
        wait_until(is_known)
        child.release()
        child.at_gate()
        run.process.send_signal(signal.SIGSTOP)
        child.release()
        child.at_gate()
        run.process.send_signal(signal.SIGCONT)
    # The module `restore` has stayed, so it is named even between the two purges.
    assert run.samples.under("restore:stay/2").total > 0
    assert run.samples.under("restore:in_other/0", "usual:spin/2").total == 0
    assert run.samples.under("restore:in_usual/0", "usual:spin/2").total > 0


@thorough
def test_the_tracing_of_eprof_adds_no_frames(cbpfprof, erl):
    samples = record_scenes(cbpfprof, erl, 200, ["trace", "stale"]).samples
    traced = samples.under("shop:alternate/2")
    assert {"wide/1", "first/1"} <= calls_under(traced, "shop:alternate/2") <= STALE_CALLS
    assert_share(traced.where(lambda s: shape(s).count("alternate/2") == 1), traced, 0.95)


def test_a_wait_on_a_dirty_scheduler_has_erlang_frames(cbpfprof, erl):
    run = record_scenes(cbpfprof, erl, 0, ["sleep"] * 10, "--off-cpu")
    waits = run.samples.under("erts_call_dirty_bif", "erts_debug:dirty_io/2")
    whole = {shape(s) for s in waits if "[truncated]" not in s.names}
    assert whole == {f"{DIRTY} wait_dirty/0 erts_debug:dirty_io/2 C"}


@thorough
def test_an_emulator_with_frame_pointers_for_perf_is_walked_too(cbpfprof, erl):
    run = record_scenes(cbpfprof, [*erl, "+JPperf", "true"], 300, ["chain", "stale"])
    samples = LocatedProfile(run.path).samples
    assert_known_chain(samples.under("shop:größe/2"))
    assert {"wide/1", "first/1"} <= calls_under(samples, "shop:alternate/2") <= STALE_CALLS


def emulator_of(erl: list[object]) -> Path:
    root = Path(erl[0]).resolve().parents[1]
    return next(root.glob("erts-*/bin/beam.smp"))


def run_copy(emulator: Path, erl: list[object]) -> list[object]:
    """The command with which erlexec would start `emulator`."""
    folder = emulator_of(erl).parent
    words = ["env", f"BINDIR={folder}", emulator, "-S", "1", "-sbwt", "none", "--"]
    return [*words, "-root", folder.parents[1], "-bindir", folder, "-noshell", "--", *erl[-2:]]


@thorough
def test_a_stripped_emulator_is_walked_under_any_name(cbpfprof, erl, tool, tmp_path):
    subprocess.run([tool("strip"), "-o", tmp_path / "service", emulator_of(erl)], check=True)
    run = record_scenes(cbpfprof, run_copy(tmp_path / "service", erl), 200, ["chain", "dirty"])
    samples = LocatedProfile(run.path).samples
    assert_known_chain(samples.under("shop:größe/2"))
    dirty = samples.under("shop:crunch/0", "erts_debug:dirty_cpu/2")
    assert_share(dirty.where(lambda s: shape(s) == CALLS_OF_C["dirty"][1]), dirty, 0.7)


def test_an_unknown_release_gets_native_frames_and_one_line(cbpfprof, modules, tmp_path):
    erl = [VERSIONS["system"], "-pa", modules]
    content = re.sub(rb"Erlang/OTP \d\d%s", b"Erlang/OTP 99%s", emulator_of(erl).read_bytes())
    (tmp_path / "beam.smp").write_bytes(content)
    (tmp_path / "beam.smp").chmod(0o755)
    run = record_scenes(cbpfprof, run_copy(tmp_path / "beam.smp", erl), 100, ["chain"])
    assert len(re.findall(r"Erlang OTP 99 .* only native frames: only OTP 25 to", run.stderr)) == 1
    assert run.samples.total > 0
    assert not run.samples.where(erlang_names)


def test_doctor_finds_the_emulator_from_erl(cbpfprof, erl):
    path = f"{Path(erl[0]).parent}:/bin"
    report = cbpfprof.run("doctor", env={"PATH": path}).stdout
    assert re.search(rf"Erlang OTP \d+ .* in {emulator_of(erl)} .*: supported", report), report


@pytest.mark.parametrize("version", ELIXIRS)
def test_elixir_has_its_own_names(cbpfprof, tool, version):
    elixir = tool(ELIXIRS[version])
    path = f"PATH={Path(elixir).parent}:{os.environ['PATH']}"
    command = ["env", path, elixir, "--erl", " ".join(QUIET), MODULES / "shop.exs", 500]
    leaves = LocatedProfile(cbpfprof.record("--", *command).path).samples.under("Shop.Cart.weigh/2")
    order, repeat = (
        at("Shop.order/1", "order", "shop.exs"),
        at("Shop.repeat/1", "repeat", "shop.exs"),
    )
    callers = r"Shop\.-order/1-fun-0-/1 Enum\.-map/2-lists\^map\S+"
    chain = leaves.where(lambda s: re.fullmatch(callers, " ".join(erlang_names(s)[1:3])))
    assert_share(chain.where(lambda s: located(s)[3:5] == [order, repeat]), leaves, 0.93)


def module_shares(stacks: Iterable[tuple[list[str], int]]) -> dict[str, float]:
    """The share of the samples in which each module has a frame."""
    counts, total = Counter(), 0
    for names, count in stacks:
        total += count
        counts.update(dict.fromkeys({n.split(":")[0] for n in names if erlang.is_erlang(n)}, count))
    return {module: count / total for module, count in counts.items()}


@thorough
def test_the_compilers_shares_are_those_of_perf(cbpfprof, erl, spawn, tool, tmp_path):
    """perf needs +JPperf, so it samples a second emulator, which shares one CPU with the first.
    It cannot leave C code that has no frame pointers, so only samples in Erlang code count."""
    pin = ["taskset", "-c", min(os.sched_getaffinity(0))]
    program = ["-run", "compiles", "main", 5000, MODULES / "shop.erl"]
    plain = spawn(*pin, *erl, *program).at_gate()
    mapped = spawn(*pin, *erl, "+JPperf", "true", *program).at_gate()
    data = tmp_path / "perf.data"
    try:
        words = ["record", "-qNg", "-e", "cpu-clock", "-F", 9999, "-o", data, "-p", mapped.pid]
        perf = spawn(tool("perf"), *words, "--", "sh", "-c", "echo ready; read -r _; true")
        perf.at_gate()
        with cbpfprof.recording("-F", 9999, "-p", plain.pid) as run:
            plain.release()
            mapped.release()
            plain.at_gate()
            mapped.at_gate()
        perf.finish()
        text = subprocess.check_output(["perf", "script", "-i", data, "-F", "ip,sym"], text=True)
    finally:
        remove_perf_files(mapped.pid)

    stacks = (re.findall(r" \$?(\S+)$", stack, re.M) for stack in text.strip().split("\n\n"))
    theirs = module_shares((names, 1) for names in stacks if ":" in "".join(names[:1]))
    running = run.samples.where(lambda s: erlang.is_erlang(s.names[0]))
    ours = module_shares((sample.names, sample.count) for sample in running)
    passes = [module for module in theirs if re.match("beam_|v3_|sys_|erl_lint|compile$", module)]
    worst = max(passes, key=lambda module: abs(ours.get(module, 0) - theirs[module]))
    print(f"{len(passes)} modules; {worst}: {ours.get(worst, 0):.4f} against {theirs[worst]:.4f}")
    print({key: run.stats[key] for key in ("whole_stacks", "samples_taken", "truncated")})
    assert len(passes) > 20
    assert run.stats["truncated"]["runtime_place"] < 0.03 * run.stats["samples_taken"]
    assert ours.get(worst, 0) == pytest.approx(theirs[worst], abs=0.03)
