"""HotSpot's interpreted and compiled frames, with no flags for the profiler's sake."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.java_chain import (
    CALL_STUB,
    CHAIN,
    LEAF,
    assert_known_chain,
    callers_of,
    frames_named,
    line_of,
)
from harness.java_virtual import judge_virtual_threads
from harness.located import LocatedProfile
from harness.processes import SLOWNESS
from harness.runtimes import versions
from harness.server_java import compile_java, major_version, serve
from harness.stacks import TRUNCATED, holds, share_holding, whole_share

pytestmark = pytest.mark.usefixtures("privileged")

JAVAS = versions("openjdk")
TIERS = {
    "default": [],
    "interpreter": ["-Xint"],
    "c1": ["-Xbatch", "-XX:TieredStopAtLevel=1"],
    "c2": ["-Xbatch", "-XX:-TieredCompilation"],
}
QUIET = "-XX:CompileCommand=quiet"


@pytest.fixture(params=JAVAS)
def java(request, tool):
    return tool(JAVAS[request.param])


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return compile_java(
        tmp_path_factory.mktemp("classes"), "Phase", "Chain", "Cases", "Server", "Virtual"
    )


@pytest.fixture
def profile(cbpfprof, classes):
    """The main thread's samples once the workload has started, or every thread's."""

    def record(java, *arguments, prefix=(), every_thread=False):
        run = cbpfprof.record(
            "-F", 1999 // SLOWNESS, "--", *prefix, java, "-cp", classes, *arguments
        )
        samples = LocatedProfile(run.path).samples
        return run, samples if every_thread else samples.where(thread_comm="measured")

    return record


@pytest.mark.parametrize("tier", TIERS)
def test_the_known_chain_has_its_files_and_lines(profile, java, tier, record_property):
    run, samples = profile(java, *TIERS[tier], "shop.Chain", 0.7 * SLOWNESS)

    record_property("chain_share", share_holding(samples, *CHAIN))
    chained = assert_known_chain(run, samples)

    # An inlined method shares its caller's location.
    callers = [s.frames[s.names.index(LEAF) + 1 :] for s in chained]
    inlined = [frames for frames in callers if frames[0].address == frames[1].address]
    if tier == "interpreter":
        leaves = frames_named(chained, LEAF)
        assert {frame.mapping.path for frame in leaves} == {"[interpreted]"}
        lines = {frame.line - line_of("shop/Chain.java", "long leaf(") for frame in leaves}
        assert len(lines) > 8 and lines <= set(range(1, 20))
    else:
        assert inlined


def test_stubs_prologues_and_native_methods_are_walked(profile, java, workload):
    library = workload("across", "-shared", "-fPIC", "-fomit-frame-pointer")
    cases = ["dispatch", "copies", "intrinsics", "jni", "allocation", "exceptions"]
    _, samples = profile(java, f"-Dlibrary={library}", "-Xbatch", "shop.Cases", 0.5, *cases)

    assert whole_share(samples) > 0.97
    assert samples.share("[anon]") < 0.02
    assert callers_of(samples, r"shop\.Cases\$\w+\.(price|weight)\(long\)") <= {
        "shop.Cases.dispatch()",
        TRUNCATED,
    }
    assert samples.under("vtable chunks", "shop.Cases.dispatch()").total > 0
    assert samples.under("StubRoutines::jlong_disjoint_arraycopy", "shop.Cases.copies()").total > 0
    back = samples.under("shop.Cases.back(long)")
    assert share_holding(back, "shop.Cases.back(long)", CALL_STUB) > 0.9
    native = ["Java_shop_Cases_across", "shop.Cases.across(long)", "shop.Cases.jni()"]
    assert share_holding(back, *native) > 0.9


@pytest.mark.parametrize("interpreted", ["price", "dispatch"])
def test_calls_between_the_interpreter_and_compiled_code_skip_no_frame(profile, java, interpreted):
    flags = ["-Xbatch", QUIET, f"-XX:CompileCommand=exclude,*::{interpreted}"]
    flags += ["-XX:-SegmentedCodeCache"] if major_version(java) > 8 else []
    _, samples = profile(java, *flags, "shop.Cases", 0.6, "dispatch")

    assert whole_share(samples) > 0.95
    assert samples.share("shop.Cases.dispatch()") > 0.9


def test_deoptimized_and_unloaded_code_gets_no_wrong_name(profile, java):
    flags = ["-Xbatch", "-XX:+UseSerialGC", QUIET]
    flags += [f"-XX:CompileCommand=dontinline,*::{name}" for name in ("invalidates", "applyAsLong")]
    cases = ["shop.Cases", 0.6, "deoptimized", "unloading"]
    _, samples = profile(java, *flags, *cases, every_thread=True)

    assumes = "shop.Cases.assumes(shop.Cases$Plain, int)"
    after = samples.under("shop.Cases.afterwards()")
    assert share_holding(after, assumes, "shop.Cases.deoptimized()") > 0.95
    assert {(f.mapping.path, f.line) for f in frames_named(after, assumes)} == {
        ("//anon", line_of("shop/Cases.java", "code that is gone"))
    }
    pairs = {
        (match[1], sample.labels["thread_comm"])
        for sample in samples
        for name in sample.names
        if (match := re.fullmatch(r"shop\.Cases\$(Plugin\d+)\.applyAsLong\(long\)", name))
    }
    assert len(pairs) >= 4 and all(plugin == thread for plugin, thread in pairs)


@pytest.fixture
def virtual(cbpfprof, classes, java):
    if major_version(java) < 21:
        pytest.skip("virtual threads came with Java 21")

    def record(flags, requests, garbage_bytes, mode=("-F", 1999 // SLOWNESS)):
        if subprocess.run([java, *flags, "-version"], capture_output=True).returncode:
            pytest.skip(f"this build lacks one of {flags}")
        command = [java, *flags, "-cp", classes, "shop.Virtual", requests, garbage_bytes]
        return cbpfprof.record(*mode, "--", *command).samples

    return record


APART = [QUIET, "-XX:CompileCommand=dontinline,shop.*::*"]
VIRTUAL_FRAMES = {
    "interpreted": (["-Xint"], 100),
    "compiled": (APART, 1000),
    "inlined": ([QUIET, "-XX:CompileCommand=dontinline,*::*Work"], 1000),
    "mixed": ([*APART, "-XX:CompileCommand=exclude,*::wide"], 1000),
    "wide-references": ([*APART, "-XX:-UseCompressedOops"], 1000),
    "compact-headers": ([*APART, "-XX:+UseCompactObjectHeaders"], 1000),
}


@pytest.mark.parametrize("frames", VIRTUAL_FRAMES)
def test_a_virtual_thread_keeps_its_endpoint_after_a_yield(virtual, frames, record_property):
    share = judge_virtual_threads(virtual(*VIRTUAL_FRAMES[frames], 0))

    record_property("whole_share", share)
    assert share > 0.9


@pytest.mark.parametrize("collector", ["Serial", "Parallel", "G1", "Z", "Shenandoah"])
def test_a_collector_that_moves_a_virtual_threads_frames_mixes_none(
    virtual, collector, record_property
):
    """The heap is small, so that it is collected a hundred times or more."""
    samples = virtual([*APART, f"-XX:+Use{collector}GC", "-Xmx32m"], 600, 30000)
    share = judge_virtual_threads(samples)

    record_property("whole_share", share)
    assert share > 0.5


def test_a_virtual_thread_that_waits_for_the_collector_mixes_no_frames(virtual):
    flags = [*APART, "-XX:+UseSerialGC", "-Xmx32m"]
    samples = virtual(flags, 600, 30000, ["--off-cpu"])
    waits = samples.under("VMThread::execute")

    assert judge_virtual_threads(waits, "pause") > 0.2


def test_a_server_under_load_shows_its_handler(cbpfprof, java, classes, tool, tmp_path):
    wrk = [tool("wrk"), "-t1", "-c4", "-d2s"]
    with cbpfprof.recording("-a") as run, serve(tmp_path, java=java, classes=classes) as server:
        url, handler = server
        subprocess.run([*wrk, url], check=True)

    # The dispatcher's name differs between versions and builds.
    [name] = {sample.labels["thread_comm"] for sample in run.samples.under(handler)}
    served = run.samples.where(thread_comm=name)
    assert served.under(handler, "sun.net.httpserver.ServerImpl$Exchange.run()").total > 50
    # The first samples may come before the walker has been loaded, and have no Java frame at all.
    walked = served.where(lambda sample: any(name.endswith(")") for name in sample.names))
    assert walked.total > 0.6 * served.total
    assert whole_share(walked) > 0.97
    assert walked.share("[anon]") < 0.02


def test_a_running_jvm_with_a_perf_map_shows_no_frame_twice(cbpfprof, spawn, classes, tool):
    flags = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
    java = spawn(tool("java"), *flags, "-XX:+PreserveFramePointer", "-cp", classes, "shop.Chain", 2)
    with cbpfprof.recording("-p", java.at_gate().pid) as run:
        java.finish()
    Path(f"/tmp/perf-{java.pid}.map").unlink()

    assert run.samples.where(lambda s: holds(s, *CHAIN)).total > 50
    assert all(sample.names.count(LEAF) <= 1 for sample in run.samples)


def test_a_build_that_lacks_a_field_gives_native_frames_and_one_notice(profile, tool, tmp_path):
    java = Path(tool("java")).resolve()
    library = java.parent.parent / "lib/server/libjvm.so"
    changed = tmp_path / "libjvm.so"
    changed.write_bytes(library.read_bytes().replace(b"_orig_pc_offset\0", b"_orig_pc_absent\0"))
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, changed, library]
    run, samples = profile(java, "shop.Chain", 0.3, prefix=prefix)

    assert run.stderr.count("do not describe nmethod::_orig_pc_offset") == 1
    assert samples.share("[anon]") > 0.5
    assert not any("shop." in name for sample in samples for name in sample.names)
