"""Each of HotSpot's frames is right or marked, also where its layouts are not the expected ones."""

import re
import signal
import subprocess

import pytest

from harness.bytecode import judge_calls
from harness.live_jvm import OFFSET, TYPE, LiveJvm
from harness.located import LocatedProfile
from harness.processes import SLOWNESS
from harness.runtimes import versions
from harness.server_java import JAVA_SOURCES, compile_java, major_version
from harness.stacks import whole_share

pytestmark = pytest.mark.usefixtures("privileged")

JAVAS = versions("openjdk")
RATE = 1999 // SLOWNESS
SECONDS = 0.4 * SLOWNESS
C1 = ["-Xbatch", "-XX:TieredStopAtLevel=1"]
C2 = ["-Xbatch", "-XX:-TieredCompilation"]
RECORDS_ALL = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"]
GUESS = " [guess]"

slow = pytest.mark.skipif(len(JAVAS) == 1, reason="it is slow; `make test-runtimes` runs it")


def command(verb, *methods):
    rules = [f"-XX:CompileCommand={verb},shop.*::{method}" for method in methods]
    return ["-XX:CompileCommand=quiet", *rules]


APART = command("dontinline", "both", "apart", "copyTwice", "top", "bottom", "classify")


@pytest.fixture(params=JAVAS)
def java(request, tool):
    return tool(JAVAS[request.param])


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    return compile_java(folder, "Phase", "Cases", "Doubts", "Compiles")


@pytest.fixture
def profile(cbpfprof, classes, java):
    def record(*arguments):
        run = cbpfprof.record("-F", RATE, "--", java, "-cp", classes, *arguments)
        return run, LocatedProfile(run.path).samples.where(thread_comm="measured")

    return record


def short_names(sample):
    """Leaves out the class and the parameters of the workload's methods."""
    return [re.sub(r"^shop\.Doubts\.(\w+)\(.*\)", r"\1", name) for name in sample.user_names]


def compiled(samples, method):
    name = f"shop.Doubts.{method}("
    found = samples.where(
        lambda s: any(f.name.startswith(name) and f.mapping.path == "//anon" for f in s.frames)
    )
    assert found.total > 20, samples
    return found


def starting_with(samples, *names):
    return samples.where(lambda s: short_names(s)[: len(names)] == list(names))


def test_what_the_jvm_has_not_recorded_is_marked_and_counted(profile):
    deep = ["-XX:MaxInlineLevel=60", "-XX:MaxRecursiveInlineLevel=60"]
    run, samples = profile(
        *C2, *APART, *deep, "shop.Doubts", SECONDS, "inlined", "intrinsic", "deep"
    )

    both = compiled(samples, "both")
    guessed = starting_with(both, f"idle{GUESS}", "both")
    assert guessed.total > 0.3 * both.total, both
    assert starting_with(both, "idle", "both").total == 0
    assert {s.frames[s.names.index("shop.Doubts.both(long)")].line for s in guessed} == {0}
    assert run.stats["runtime_frames_guessed"] >= guessed.total

    copies = compiled(samples, "copyTwice").where(lambda s: "arraycopy" in s.names[0])
    assert copies.total > 20
    assert {sample.names[1] for sample in copies} == {"[unknown]"}

    below_top = compiled(samples, "top").under("shop.Doubts.bottom(long)")
    cut = below_top.where(lambda s: short_names(s).count("descend") < 40)
    assert cut.total > 20, below_top
    assert all("[unknown]" in sample.names for sample in cut)


def test_nothing_is_a_guess_where_the_jvm_records_all_code(profile):
    _, samples = profile(*C2, *APART, *RECORDS_ALL, "shop.Doubts", SECONDS, "inlined", "intrinsic")

    both = compiled(samples, "both")
    assert starting_with(both, "busy", "both").total > 0.6 * both.total, both
    copies = compiled(samples, "copyTwice").where(lambda s: "arraycopy" in s.names[0])
    assert {short_names(sample)[1].removesuffix(GUESS) for sample in copies} == {"copy"}
    assert copies.share("shop.Doubts.copy(long[], long[])") > 0.9


def test_a_methods_own_stubs_add_and_lose_no_frame(profile):
    flags = [*C1, *APART, *command("dontinline", "callsNothing"), *command("exclude", "nothing")]
    _, samples = profile(*flags, "shop.Doubts", SECONDS, "trampoline", "casts")

    calls = compiled(samples, "callsNothing")
    assert all(sum("callsNothing(" in name for name in s.names) == 1 for s in calls), calls
    checks = compiled(samples, "classify")
    assert checks.share("shop.Doubts.casts()") > 0.95, checks
    assert whole_share(checks) > 0.97


def test_the_loops_that_c2_writes_for_strings_have_callers(profile):
    _, samples = profile(*C2, *command("dontinline", "compare"), "shop.Doubts", 0, "strings")

    loops = compiled(samples, "compare")
    assert whole_share(loops) > 0.97, loops
    assert all(sum(".compare(" in name for name in s.names) == 1 for s in loops), loops


@slow
def test_the_bytecode_has_every_call_of_a_large_program(profile, java, classes, tmp_path):
    sources = [JAVA_SOURCES / f"shop/{name}.java" for name in ("Phase", "Cases")]
    _, samples = profile("shop.Compiles", 2, tmp_path, *sources)

    right, false = judge_calls(java, classes, samples)
    assert right > 5000
    assert not false


def plugin_frames(samples, suffix=""):
    """Pairs of the class that a frame names and the one that ran."""
    pattern = rf"shop\.Doubts\$(Plugin\d+)\.applyAsLong\(long\){re.escape(suffix)}"
    return {
        (match[1], sample.labels["thread_comm"])
        for sample in samples
        for name in sample.names
        if (match := re.fullmatch(pattern, name))
    }


def record_unread(cbpfprof, jvm):
    """No sample is looked at before the JVM is at its next gate. The kernel gets no tables
    meanwhile, so each stack that begins in native code is copied."""
    with cbpfprof.recording("-p", jvm.pid) as run:
        run.process.send_signal(signal.SIGSTOP)
        jvm.release()
        jvm.at_gate()
        run.process.send_signal(signal.SIGCONT)
    return run


def test_an_unloaded_method_lends_no_name_without_the_jvms_counters(profile):
    run, _ = profile("-Xint", "-XX:-UsePerfData", "-XX:+UseSerialGC", "shop.Doubts", 0, "plugins")

    pairs = plugin_frames(run.samples)
    assert len(pairs) >= 4 and all(named == ran for named, ran in pairs), pairs


def test_a_collection_costs_an_interpreted_method_no_name(cbpfprof, spawn, classes, java):
    flags = ["-Xint", "-XX:-UsePerfData", "-XX:+UseSerialGC"]
    cases = ["inlined", "gate", "inlined", "plugins", "gate"]
    jvm = spawn(java, *flags, "-cp", classes, "shop.Doubts", SECONDS / 2, *cases).at_gate()
    run = record_unread(cbpfprof, jvm)

    assert run.samples.under(f"shop.Doubts.inlined(){GUESS}").total > 0, run.samples


@slow
def test_a_collector_that_keeps_no_count_leaves_interpreted_frames_in_doubt(profile, java):
    flags = ["-Xint", "-XX:-UsePerfData", "-XX:+UseShenandoahGC"]
    if subprocess.run([java, *flags, "-version"], capture_output=True, check=False).returncode:
        pytest.skip("this build has no Shenandoah")
    run, _ = profile(*flags, "shop.Doubts", 0, "plugins")

    assert plugin_frames(run.samples, GUESS)
    assert not plugin_frames(run.samples)


def test_code_that_is_looked_up_late_is_right_or_marked(cbpfprof, spawn, classes, java):
    flags = [*C1, "-XX:+UseSerialGC", *command("dontinline", "applyAsLong", "tick")]
    cases = ["ticks", "gate", "ticks", "plugins", "gate"]
    jvm = spawn(java, *flags, "-cp", classes, "shop.Doubts", 0, *cases).at_gate()
    run = record_unread(cbpfprof, jvm)

    assert all(named == ran for named, ran in plugin_frames(run.samples))
    late = run.samples.under(f"shop.Doubts.tick(){GUESS}")
    assert 0 < late.total <= run.stats["runtime_frames_guessed"], run.samples


@pytest.fixture
def rewritten(cbpfprof, spawn, classes, java):
    def record(change):
        cases = ["inlined", "gate", "inlined", "gate"]
        jvm = spawn(java, *C2, *APART, "-cp", classes, "shop.Doubts", SECONDS / 2, *cases).at_gate()
        change(LiveJvm(jvm.pid))
        with cbpfprof.recording("-p", jvm.pid) as run:
            jvm.release()
            jvm.at_gate()
        samples = run.samples.where(thread_comm="measured")
        assert samples.total > 10
        return run, samples

    return record


def narrow_a_field(jvm):
    jvm.copy_column(TYPE, "ConstMethod::_code_size", "nmethod::_compile_id")


def change_the_interpreters_entry(jvm):
    """Both are encodings of "push rax; push rbp; mov rbp, rsp"."""
    jvm.replace_code(bytes.fromhex("50 55 48 8b ec"), bytes.fromhex("50 55 48 89 e5"))


def move_the_map_of_segments(jvm):
    jvm.copy_column(OFFSET, "CodeHeap::_memory", "CodeHeap::_segmap")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (narrow_a_field, "nmethod::_compile_id has 2 bytes, not 4"),
        (change_the_interpreters_entry, "interpreter makes frames of an unknown layout"),
        (move_the_map_of_segments, "code heap has an unknown layout"),
    ],
    ids=["width", "interpreter", "heap"],
)
def test_an_unknown_layout_gives_native_frames_and_one_notice(rewritten, change, cause):
    run, samples = rewritten(change)

    assert run.stderr.count(cause) == 1, run.stderr
    assert not any("shop." in name for sample in samples for name in sample.names)


def test_a_frame_size_that_the_code_denies_gives_no_name(rewritten):
    run, samples = rewritten(
        lambda jvm: jvm.copy_column(OFFSET, "CodeBlob::_size", "CodeBlob::_frame_size")
    )

    assert run.stats["runtime_frames_unnamed"] > 0.5 * samples.total
    assert samples.under("shop.Doubts.both(long)").total == 0


def test_a_later_release_has_true_names_or_none(rewritten, java):
    """Debug information is encoded in another way from 20 on, which only older JVMs get wrong."""
    if major_version(java) == 8:
        pytest.skip("Java 8's tables are taken for no other version")
    run, samples = rewritten(lambda jvm: jvm.set_major_version(99))

    methods = {name for s in samples for name in s.names if name.startswith("shop.")}
    assert "native frames" not in run.stderr
    true = ["main", "inlined", "hasTime", "both", "busy", "idle", "apart", "gate"]
    assert {re.findall(r"(\w+)\(", name)[0] for name in methods} <= set(true)
    if major_version(java) >= 20:
        assert samples.share("shop.Doubts.both(long)", "shop.Doubts.inlined()") > 0.5, samples
    else:
        assert run.stats["runtime_frames_unnamed"] > 0.5 * samples.total
