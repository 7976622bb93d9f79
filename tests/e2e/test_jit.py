"""Code that is generated at run time gets its names from perf maps and jitdump files."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness.processes import SLOWNESS
from harness.stacks import whole_share
from harness.workloads import ROOT, SOURCES

pytestmark = pytest.mark.usefixtures("privileged")

SLOT_0 = "200000000 c"
REUSED = "[reused address]"
SERVER = SOURCES / "server.js"
# The test's files may lie in the /tmp that is covered, but its working directory stays in reach.
OWN_TMP = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmp /tmp && exec "$@"', "sh"]
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc", *OWN_TMP]


@pytest.fixture
def jit(workload, tmp_path):
    """The command line of tests/workloads/jit.c, with a /tmp of its own."""
    os.link(workload("jit"), tmp_path / "jit")
    return lambda steps, *more, inside=OWN_TMP: [*inside, "./jit", *steps.split(), *more]


@pytest.fixture
def node(tool, tmp_path):
    (tmp_path / "server.js").write_bytes(SERVER.read_bytes())
    return [*CONTAINER, "sh", "-c", 'cp server.js /tmp && cd /tmp && exec "$@"', "sh", tool("node")]


def generated(samples):
    """The samples in the code of jit.c, by name."""
    counts = {}
    for sample in samples.under("run"):
        frame = next(frame for frame in sample.frames if not frame.in_kernel)
        if frame.mapping and frame.mapping.path == "//anon":
            counts[frame.name] = counts.get(frame.name, 0) + sample.count
    return counts


def assert_shares(samples, **shares):
    counts = generated(samples)
    total = sum(counts.values())
    assert total > 40
    assert {name: count / total for name, count in counts.items()} == pytest.approx(
        shares, abs=0.15
    )


def pprof_raw(tool, run):
    command = [tool("go"), "tool", "pprof", "-raw", "-symbolize=none", run.path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("form", ["map", "dump", "memfd map", "memfd dump"])
def test_a_container_that_has_gone_keeps_its_names(cbpfprof, jit, form):
    steps = f"{form} load 0 first load 1 second run 0 100 run 1 100"
    run = cbpfprof.record("--", *jit(steps, inside=CONTAINER))

    assert_shares(run.samples, first=0.5, second=0.5)
    assert run.samples.under("first").share("run", "main") > 0.9
    assert "perf-" not in run.stderr and "jit-" not in run.stderr


@pytest.mark.parametrize("form", ["map", "dump", "dump-tsc"])
def test_a_reused_address_has_the_name_that_it_had_then_or_a_mark(cbpfprof, jit, form):
    turns = "load 0 old run 0 200 load 0 new rerun 0 200 " * 2 * SLOWNESS
    run = cbpfprof.record("--", *jit(f"{form} {turns}"))

    first = generated(run.samples.where(lambda s: "rerun" not in s.names))
    second = generated(run.samples.under("rerun"))
    assert set(first) <= {"old", REUSED} and set(second) <= {"new", REUSED}
    assert first["old"] > 100 and second["new"] > 100
    assert run.samples.under(REUSED).total == run.stats["jit_frames_ambiguous"]
    if form == "dump":
        assert run.stats["jit_frames_ambiguous"] < 10 * SLOWNESS


@pytest.mark.parametrize("form", ["map", "dump"])
def test_equal_stacks_on_both_sides_of_a_reuse_are_not_counted_together(cbpfprof, jit, form):
    steps = "".join(f"load 0 f{i} run 0 100 " for i in range(6))
    run = cbpfprof.record("--", *jit(f"{form} {steps}"))

    counts = generated(run.samples)
    share = sum(counts.values()) / 6
    counts.pop(REUSED, None)
    assert len(counts) >= 4 and max(counts.values()) < 1.5 * share


def test_a_map_that_is_written_anew_renames_no_earlier_sample(cbpfprof, jit):
    before = "map load 0 old load 1 same run 0 100 run 1 100"
    run = cbpfprof.record("--", *jit(f"{before} map load 0 new load 1 same pause rerun 0 100"))

    earlier = generated(run.samples.where(lambda s: "rerun" not in s.names))
    assert set(earlier) <= {"old", "same", REUSED} and earlier["same"] > 50
    assert set(generated(run.samples.under("rerun"))) == {"new"}


def test_the_newest_whole_line_wins(cbpfprof, jit):
    text = f"{SLOT_0} old\r\n\r\n0x200000000 0xc new\r\n{SLOT_0} hal"
    run = cbpfprof.record("--", *jit("map text", text, "run", 1, 30, "run", 0, 100))

    assert set(generated(run.samples)) == {"[anon]", "new"}
    assert "perf-" not in run.stderr


def test_a_map_that_is_written_at_exit_names_earlier_samples(cbpfprof, jit):
    run = cbpfprof.record("--", *jit("run 0 100 pause map load 0 late", inside=CONTAINER))

    assert_shares(run.samples, late=1)


def test_processes_have_their_own_code_at_one_address(cbpfprof, jit, spawn, tmp_path):
    with cbpfprof.recording("-a") as run:
        for steps in ("map load 0 one", "map load 0 two", ""):
            spawn(*jit(f"{steps} run 0 100", inside=CONTAINER), cwd=tmp_path).finish()

    assert_shares(run.samples, **{"one": 1 / 3, "two": 1 / 3, "[anon]": 1 / 3})


@pytest.mark.parametrize("form", ["map", "dump"])
def test_a_forked_child_has_its_parents_names_and_its_own(cbpfprof, jit, form):
    steps = f"{form} load 0 inherited fork run 0 100 {form} load 1 own run 1 100"
    run = cbpfprof.record("--", *jit(steps))

    assert_shares(run.samples, inherited=0.5, own=0.5)


def test_moved_code_keeps_its_name_and_lines(cbpfprof, jit, tool):
    run = cbpfprof.record("--", *jit("dump load 0 moved move 0 1 run 1 100 run 0 100"))

    assert_shares(run.samples, **{"moved": 0.5, "[anon]": 0.5})
    assert re.search(r"0x20000010[47] .* moved Guest.java:11\b", pprof_raw(tool, run))


@pytest.mark.parametrize("offset_s", [100_000, -10])
def test_a_jitdump_in_a_time_namespace_is_read_by_its_clock(cbpfprof, jit, offset_s):
    inside = ["unshare", "--time", "--fork", f"--monotonic={offset_s}"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("no time namespaces")
    steps = "dump load 0 right run 0 100 pause load 0 later"
    run = cbpfprof.record("--", *jit(steps, inside=inside))

    assert_shares(run.samples, right=1)
    assert "CLOCK_MONOTONIC" not in run.stderr


@pytest.mark.parametrize("name", ["jit-77-%d.dump", "code.log"])
def test_a_jitdump_is_known_by_its_header(cbpfprof, jit, name):
    steps = "dump load 0 announced run 0 200"
    run = cbpfprof.record("--", "env", f"DUMP_NAME={name}", *jit(steps))

    assert_shares(run.samples, announced=1)


def test_a_jitdump_with_cpu_counter_times_gives_names_and_a_notice(cbpfprof, jit):
    run = cbpfprof.record("--", *jit("dump-tsc load 0 counted run 0 100"))

    assert_shares(run.samples, counted=1)
    assert run.stderr.count("not CLOCK_MONOTONIC") == 1


BAD_MAPS = {
    "not a regular file": "mkfifo $map",
    "symbolic link": f"echo {SLOT_0} wrong >outside; ln -s $PWD/outside $map",
    "another user": f"echo {SLOT_0} wrong >$map; chown 12345 $map",
    "older than the process": f"echo {SLOT_0} wrong >$map; touch -d '-5 seconds' $map",
    "limit of 2 GiB": f"echo {SLOT_0} wrong >$map; truncate -s 1T $map",
    "last 64 MiB": f"echo {SLOT_0} wrong >$map; truncate -s 1G $map",
    "START SIZE NAME": "yes wrong | head -1000 >$map",
}


@pytest.mark.parametrize("notice", BAD_MAPS)
def test_a_bad_map_costs_its_names_and_one_notice(cbpfprof, jit, notice):
    script = f'map=/tmp/perf-$$.map; {BAD_MAPS[notice]}; exec "$@"'
    run = cbpfprof.record("--", *jit("run 0 100", inside=[*OWN_TMP, "sh", "-c", script, "sh"]))

    assert_shares(run.samples, **{"[anon]": 1})
    assert run.stderr.count(".map of process") == 1 and notice in run.stderr


def test_a_long_map_is_read_to_its_end(cbpfprof, jit, tmp_path):
    lines = [f"{0x300000000 + 64 * i:x} 40 JS:*filler{i} /app.js:1:1\n" for i in range(200_000)]
    (tmp_path / "long").write_text("".join([*lines, f"{SLOT_0} last\n"]))
    inside = [*OWN_TMP, "sh", "-c", 'cp long /tmp/perf-$$.map; exec "$@"', "sh"]
    run = cbpfprof.record("--", *jit("run 0 100", inside=inside))

    assert_shares(run.samples, last=1)


def test_a_map_from_another_machine_is_understood(cbpfprof, jit):
    sample = ROOT.parent / "shared/data/parca-agent-nodejs.perf-map"
    if not sample.exists():
        pytest.skip(f"{sample.name} is absent")
    script = f'{{ printf %s "$0"; echo {SLOT_0} last; }} >/tmp/perf-$$.map; exec "$@"'
    inside = [*OWN_TMP, "sh", "-c", script, sample.read_text()]
    run = cbpfprof.record("--", *jit("run 0 100", inside=inside))

    assert_shares(run.samples, last=1)
    assert "perf-" not in run.stderr


def test_files_are_let_go_soon_after_their_process(cbpfprof, jit, spawn, tmp_path):
    def held():
        links = []
        for fd in Path(f"/proc/{run.process.pid}/fd").iterdir():
            try:
                links.append(os.readlink(fd))
            except FileNotFoundError:
                continue
        return [link for link in links if re.search(r"perf-\d+\.map|jit-\d+\.dump", link)]

    def wait_until(test):
        deadline = time.monotonic() + 30
        while not test():
            assert time.monotonic() < deadline, held()
            time.sleep(0.05)

    with cbpfprof.recording("-a") as run:
        child = spawn(*jit("map dump load 0 f run 0 100 gate"), cwd=tmp_path).at_gate()
        wait_until(lambda: len(held()) == 2)
        child.finish()
        wait_until(lambda: not held())


def test_node_under_load_in_a_container_shows_its_functions(cbpfprof, node, spawn, tool, tmp_path):
    wrk = tool("wrk")
    server = spawn(*node, "--perf-basic-prof", "server.js", "serve", cwd=tmp_path)
    url = f"http://127.0.0.1:{server.read_line()}/"
    run = cbpfprof.record("-a", "--no-node", "--", wrk, "-t1", "-c4", "-d2s", url)

    served = run.samples.under("uv_run")
    names = {name for sample in served for name in sample.names}
    assert served.where(lambda s: {"checksum", "handleRequest"} & set(s.names)).total > 100
    assert {"checksum", "parserOnIncoming"} <= names
    assert not any(re.match(r"(JS|LazyCompile):[~^+*]", name) for name in names)
    assert served.share("[anon]") < 0.05
    assert whole_share(served.under("checksum")) > 0.9


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_node_functions_have_kinds_scripts_and_lines(cbpfprof, node, tool, flag):
    command = [*node, flag, "--interpreted-frames-native-stack", "server.js"]
    run = cbpfprof.record("--no-node", "--", *command)

    frames = {frame for sample in run.samples for frame in sample.frames}
    assert run.samples.under("checksum").total > 100
    assert "//anon" in {frame.mapping.path for frame in frames if frame.name == "checksum"}
    assert {f.mapping.path for f in frames if f.name == "Module._compile"} == {"[interpreted]"}
    assert any(re.fullmatch(r"\(anonymous .*server.js:1:1\)", frame.name) for frame in frames)
    line = 6 if flag == "--perf-prof" else 0
    assert re.search(rf" checksum \S*/server.js:{line}\b.* s=4", pprof_raw(tool, run))


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_no_node_frame_appears_twice(cbpfprof, node, flag):
    run = cbpfprof.record("--", *node, flag, "--interpreted-frames-native-stack", "server.js")

    hot = run.samples.under("checksum")
    assert hot.total > 100 and run.stats["runtime_frames"] > 0
    assert {(s.names.count("checksum"), s.names.count("Module._compile")) for s in hot} == {(1, 1)}


@pytest.mark.parametrize("at_exit", [False, True])
def test_java_methods_are_named_in_whole_stacks(cbpfprof, spawn, tool, tmp_path, at_exit):
    subprocess.run([tool("javac"), "-d", tmp_path, SOURCES / "Hot.java"], check=True)
    flags = ["-XX:+PreserveFramePointer"]
    flags += ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"] * at_exit
    jcmd = tool("jcmd")
    with cbpfprof.recording("-a", "--no-java") as run:
        java = spawn(tool("java"), *flags, "-cp", tmp_path, "Hot").at_gate()
        for _ in range(0 if at_exit else 2):
            subprocess.run([jcmd, str(java.pid), "Compiler.perfmap"], check=True)
        java.finish()
    Path(f"/tmp/perf-{java.pid}.map").unlink()

    hot = run.samples.under("Hot.fib(int)")
    assert hot.total > 100
    assert whole_share(hot) > 0.9


def test_cpython_trampolines_are_interpreted_frames(cbpfprof, tool):
    python = tool("python3.12")
    if subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("python3.12 does not run")
    script = "def work():\n for _ in range(8_000_000): pass\nwork()"
    run = cbpfprof.record("--no-python", "--", *OWN_TMP, python, "-X", "perf", "-c", script)

    frames = {f for sample in run.samples for f in sample.frames if f.name == "work"}
    assert {(f.system_name, f.mapping.path) for f in frames} == {
        ("py::work:<string>", "[interpreted]")
    }
