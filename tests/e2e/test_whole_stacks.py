"""A stack counts as whole only if no caller is missing, and shows no call that was not made."""

import shutil

import pytest

from harness.stacks import MAIN, TRUNCATED, shape, shapes_from
from harness.workloads import NO_FRAME_POINTERS, NO_TABLES

pytestmark = pytest.mark.usefixtures("privileged")

MS = 200
CALLERS = ("inner", "middle", "outer", *MAIN)
# Otherwise the leaf inherits the frame pointer of `inner`; here, that of the alloca in `outer`.
BUILDS = pytest.mark.parametrize("flags", [(), (NO_FRAME_POINTERS,)], ids=["fp", "alloca"])
# Either lets /proc/PID/map_files be opened.
WITHOUT_MAP_FILES = ["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"]


@pytest.fixture
def record_without_map_files(cbpfprof, spawn, tool):
    """Attaches only when the program has reached its gate, so that its files are gone."""

    def record(*command):
        tool("setpriv")
        pid = spawn(*command).at_gate().pid
        to_its_end = f"echo >/proc/{pid}/fd/0; cat /proc/{pid}/fd/1"
        return cbpfprof.record("-p", pid, "--", "sh", "-c", to_its_end, prefix=WITHOUT_MAP_FILES)

    return record


def leaves_in(run, name):
    """The stacks whose user leaf is the one that the workload spends its time in."""
    samples = run.samples.where(lambda s: shape(s)[:1] == (name,))
    samples = samples.where(lambda s: s.labels["comm"] != "cbpfprof")  # before its exec
    assert samples.total > MS / 2
    return samples


@BUILDS
@pytest.mark.parametrize("leaf", ["plain", "untold"])
def test_a_leaf_in_assembly_has_every_caller(cbpfprof, workload, flags, leaf):
    run = cbpfprof.record("--", workload("frameless", *flags), leaf, MS)

    assert {shape(s) for s in leaves_in(run, f"{leaf}_leaf")} == {(f"{leaf}_leaf", *CALLERS)}


@BUILDS
def test_a_leaf_that_cannot_be_traced_ends_its_stack(cbpfprof, workload, flags):
    run = cbpfprof.record("--", workload("frameless", *flags), "opaque", MS)

    samples = leaves_in(run, "opaque_leaf")
    assert {shape(s) for s in samples} == {("opaque_leaf", TRUNCATED)}
    assert run.stats["truncated"]["no_rule"] >= samples.total
    assert run.stats["stack_copies"] < samples.total / 2


@BUILDS
def test_a_library_that_cannot_be_opened_ends_its_stack(
    record_without_map_files, workload, tmp_path, flags
):
    library = workload("frameless", "-DLIBRARY", "-shared", "-fPIC", NO_FRAME_POINTERS)
    library = shutil.copy(library, tmp_path / "lib.so")
    run = record_without_map_files(workload("frameless", *flags), library, MS)

    samples = run.samples.where(lambda s: any(n.startswith("lib.so+0x") for n in s.names))
    assert {tuple(s.user_names[1:]) for s in samples} == {(TRUNCATED,)}
    assert run.stats["truncated"]["no_file"] >= samples.total > MS / 2
    assert run.stats["stack_copies"] < samples.total / 2


@pytest.mark.parametrize("memory", ["jit", "jit_shared"])
def test_jit_code_that_keeps_a_frame_is_whole(record_without_map_files, workload, memory):
    run = record_without_map_files(workload("frameless", NO_FRAME_POINTERS), memory, MS)

    stacks = shapes_from(run.samples, "inner")
    assert set(stacks) == {CALLERS}
    assert stacks.total() > 0.9 * run.samples.total > MS / 2


@pytest.mark.parametrize("flags", ["-fno-omit-frame-pointer", NO_FRAME_POINTERS, "-O0"])
def test_a_program_without_call_frame_information_is_whole(cbpfprof, workload, flags):
    run = cbpfprof.record("--", workload("frames", *NO_TABLES, flags), "calls_leaf", MS)

    assert {shape(s) for s in leaves_in(run, "tiny_leaf")} == {("tiny_leaf", "calls_leaf", *MAIN)}


def test_jit_code_has_its_caller_while_it_makes_and_leaves_its_frame(cbpfprof, workload):
    """Its calls are so short that most samples fall into a prologue or an epilogue."""
    run = cbpfprof.record("-F", 2999, "--", workload("frameless"), "jit", MS, 1)

    assert {shape(s) for s in leaves_in(run, "anonymous")} == {("anonymous", *CALLERS)}


@pytest.mark.parametrize("options", [(), ("--no-runtimes",)], ids=" ".join)
def test_so_it_has_by_frame_pointers_alone(cbpfprof, workload, options):
    command = (workload("frameless"), "jit", MS, 1)
    run = cbpfprof.record("--unwind", "fp", *options, "-F", 2999, "--", *command)

    stacks = {shape(s)[:5] for s in leaves_in(run, "anonymous")}
    assert stacks == {("anonymous", "inner", "middle", "outer", "main")}


def test_frame_pointers_alone_mark_where_callers_may_be_missing(cbpfprof, workload):
    run = cbpfprof.record("--unwind", "fp", "--", workload("frameless"), "plain", MS)

    stacks = {shape(s)[:5] for s in leaves_in(run, "plain_leaf")}
    assert stacks == {("plain_leaf", TRUNCATED, "middle", "outer", "main")}
    assert run.stats["stack_copies"] == 0


def test_frame_pointers_alone_are_not_whole_above_code_without_them(cbpfprof, workload):
    """The chain reaches the entry, but skips `bottom`."""
    flags = ["-static", "-nostdlib", "-fno-stack-protector", "-DDEPTH=1", "-DLEAF_HAS_NO_FRAME"]
    flags.append("-momit-leaf-frame-pointer")
    run = cbpfprof.record("--unwind", "fp", "--", workload("bare", *flags))

    samples = run.samples.under("no_frame")
    assert {shape(s) for s in samples} == {
        ("no_frame", TRUNCATED, "descend", "run", "_start", TRUNCATED)
    }
    assert run.stats["truncated"]["no_rule"] >= samples.total > 100


def test_a_thread_that_keeps_frames_has_them_all_by_frame_pointers(cbpfprof, workload):
    run = cbpfprof.record("--unwind", "fp", "--", workload("frames"), "in_thread", MS)

    assert {shape(s)[:3] for s in leaves_in(run, "hot")} == {("hot", "thread_main", "libc")}
