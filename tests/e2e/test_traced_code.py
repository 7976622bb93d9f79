"""Whole stacks in code that has no call frame information, has moved, or cannot be walked."""

import os
import shutil
import subprocess

import pytest

from harness.stacks import MAIN, TRUNCATED, misses, shape, shapes_from, whole_share
from harness.workloads import NO_FRAME_POINTERS, NO_TABLES, compile_for_musl

pytestmark = pytest.mark.usefixtures("privileged")

MS = 300
LINKING = pytest.mark.parametrize("linking", ["-static", "-pie"])


@pytest.fixture
def on_musl(tool, tmp_path):
    tool("musl-gcc")
    return lambda *flags: compile_for_musl(tmp_path, "library_calls", *flags)


@LINKING
def test_a_stripped_program_on_musl_is_whole(cbpfprof, on_musl, linking):
    run = cbpfprof.record("--", on_musl(linking, "-s", *NO_TABLES), 6000)

    assert run.samples.total > 100
    assert whole_share(run.samples) > 0.98, misses(run.samples)


@LINKING
def test_musls_threads_and_signal_handlers_have_their_callers(cbpfprof, on_musl, linking):
    run = cbpfprof.record("-F", 2999, "--", on_musl(linking), 6000)

    handled = run.samples.under("in_handler")
    assert handled.under("work", "thread_main", "main").total > 0
    assert handled.under("work", "thread_main").where(lambda s: "main" not in s.names).total > 0
    assert whole_share(handled) > 0.98, misses(handled)


def test_gmps_assembly_is_whole(cbpfprof, workload):
    run = cbpfprof.record("--", workload("numbers", NO_FRAME_POINTERS, "-lgmp"), 20000, MS)

    samples = run.samples.where(lambda s: any(n.startswith("__gmpn") for n in s.names))
    assert samples.total > MS / 2
    assert samples.where(lambda s: shape(s)[-5:] == ("calculate", *MAIN)).total == samples.total


def test_a_fiber_of_boost_is_whole_at_its_own_start(cbpfprof, workload):
    """A fiber's stack has no known end, so its copies are long. At 997 Hz, they fill the ring
    buffer if the collector is some 25 ms late."""
    fiber = workload("fiber.cc", NO_FRAME_POINTERS, "-lboost_context")
    run = cbpfprof.record("-F", 199, "--", fiber, 5 * MS)

    samples = run.samples.under("in_fiber")
    assert samples.total > MS / 2
    assert {(len(s.user_names), s.names[-1]) for s in samples} == {(3, "make_fcontext")}


def test_debug_frame_is_read_from_a_separate_file(cbpfprof, workload, tmp_path):
    """No tracing finds the rule of its leaf."""
    program = shutil.copy(workload("frameless", "-g", *NO_TABLES, "-DTELLS_OPAQUE"), tmp_path / "a")
    script = (
        "objcopy --only-keep-debug a a.debug; strip -g a; objcopy --add-gnu-debuglink a.debug a"
    )
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    def stacks():
        return set(shapes_from(cbpfprof.record("--", program, "opaque", MS).samples, "opaque_leaf"))

    assert stacks() == {("opaque_leaf", "inner", "middle", "outer", *MAIN)}
    os.unlink(tmp_path / "a.debug")
    assert ("opaque_leaf", TRUNCATED) in stacks()


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_code_that_was_moved_keeps_its_names_and_rules(cbpfprof, workload, spawn, when, linker):
    program = workload("moves_code", NO_FRAME_POINTERS, f"-fuse-ld={linker}")
    process = spawn(program, "same", when, MS).at_gate()
    with cbpfprof.recording("-p", process.pid) as run:
        process.release()
        process.finish()

    stacks = shapes_from(run.samples, "moved")
    assert set(stacks) == {("moved", "calls_moved", *MAIN)}
    assert stacks.total() > 0.9 * run.samples.total > MS / 2


@pytest.mark.parametrize("when", ["before", "after"])
def test_other_bytes_in_its_place_do_not(cbpfprof, workload, spawn, when):
    process = spawn(workload("moves_code"), "other", when, MS).at_gate()
    with cbpfprof.recording("-p", process.pid) as run:
        process.finish()

    assert run.samples.under("moved").total == 0
    assert run.samples.under("[anon]").total > MS / 2


def test_node_in_large_pages_has_its_names(cbpfprof, tool):
    script = """
        const maps = require("fs").readFileSync("/proc/self/maps", "utf8");
        console.log(/node\\n.* r-xp 0+ 00:00 0 *\\n.*node\\n/.test(maps));
        for (const end = Date.now() + 500; Date.now() < end; ) JSON.parse("[1, 2.5, {}]");"""
    run = cbpfprof.record("--", tool("node"), "--use-largepages=on", "-e", script)
    if run.stdout.strip() != "true":
        pytest.skip("this Node or this kernel does not move code to huge pages")

    parsing = run.samples.where(lambda s: any("JsonParser" in name for name in s.names))
    assert parsing.total > 50
    assert whole_share(parsing) > 0.98, misses(parsing)


OPAQUE_JAVA = """
public class Opaque {
    static native void spin();
    static void inner() { spin(); }
    public static void main(String[] arguments) {
        System.load(arguments[0]);
        for (long end = System.nanoTime() + 1_500_000_000; System.nanoTime() < end; ) inner();
    }
}"""
OPAQUE_JS = """
const addon = {exports: {}};
process.dlopen(addon, process.argv[2]);
function inner() { for (let i = 0; i < 1e5; i++); addon.exports(); }
function outer() { for (const end = Date.now() + 1500; Date.now() < end; ) inner(); }
outer();"""


@pytest.mark.parametrize(
    ("command", "callers"),
    [
        ("java -Xint Opaque", ["Opaque.inner()", "Opaque.main(java.lang.String[])"]),
        ("java -Xcomp -XX:TieredStopAtLevel=1 Opaque", ["Opaque.spin()", "Opaque.inner()"]),
        ("node --no-turbo-inlining opaque.js", ["inner", "outer"]),
    ],
    ids=["interpreted Java", "compiled Java", "Node"],
)
def test_a_runtimes_frames_outlive_code_that_cannot_be_walked(
    cbpfprof, workload, tool, command, callers
):
    program, *arguments = command.split()
    (cbpfprof.folder / "Opaque.java").write_text(OPAQUE_JAVA)
    (cbpfprof.folder / "opaque.js").write_text(OPAQUE_JS)
    if program == "java":
        subprocess.run([tool("javac"), "Opaque.java"], cwd=cbpfprof.folder, check=True)
    library = workload("opaque_library", "-shared", "-fPIC")
    run = cbpfprof.record("-F", 199, "--", tool(program), *arguments, library)

    samples = run.samples.under("opaque_spin")
    assert {s.user_names[1] for s in samples} == {TRUNCATED}
    assert samples.under(*callers).total > 0.7 * samples.total > 30
    assert run.stats["whole_stacks"] <= run.samples.total - samples.total
