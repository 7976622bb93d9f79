"""The life cycle that all language runtimes share, seen through CPython."""

import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.pprof import Profile
from harness.processes import wait_until
from harness.runtimes import versions

PYTHON = versions("python")["system"]
SCRIPT = f"""#!{PYTHON}
import os, sys, time
def busy(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(10000): pass
def parent(): busy(float(sys.argv[1]))
def child(): busy(float(sys.argv[1]))
def successor(): busy(float(sys.argv[1]))
mode = sys.argv[2:]
if mode == ["successor"]:
    successor()
elif mode == ["fork"] and not os.fork():
    child()
    os.execv(sys.executable, [sys.executable, *sys.argv[:2], "successor"])
else:
    print("running", flush=True)
    parent()
    if mode: os.wait()
"""

# It passes for a CPython of the far future.
FUTURE_PYTHON = """#include <time.h>
const unsigned long Py_Version = 0x036300f0;
char _PyRuntime[64];
void Py_Initialize(void) {}
void _PyEval_EvalFrameDefault(void) { while (clock() < CLOCKS_PER_SEC / 10) {} }
int main(void) { _PyEval_EvalFrameDefault(); }"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "app.py"
    path.write_text(SCRIPT)
    path.chmod(0o755)
    return path


@pytest.fixture
def future_python(tmp_path):
    path = tmp_path / "bin/python3"
    path.parent.mkdir()
    subprocess.run(["cc", "-xc", "-", "-o", path], input=FUTURE_PYTHON, text=True, check=True)
    return path


def frames_called(samples, name):
    return {frame for sample in samples for frame in sample.frames if frame.name == name}


def test_a_script_of_300_ms_has_its_frames(cbpfprof, script):
    recording = cbpfprof.record("--", script, 0.3)
    assert recording.samples.share("<module>", "parent", "busy") > 0.7, recording.samples
    assert {frame.mapping.path for frame in frames_called(recording.samples, "busy")} == {
        "[interpreted]"
    }
    assert recording.stats["runtime_frames"] >= 3 * recording.samples.under("busy").total
    assert recording.stats["runtime_frames_unnamed"] < recording.stats["runtime_frames"] / 20


def test_short_scripts_have_their_frames_once_the_file_is_known(cbpfprof, script, spawn):
    with cbpfprof.recording("-a") as recording:
        spawn(script, 0.6).wait()
        later = spawn(script, 0.3)
        later.wait()
    samples = recording.samples.where(pid=later.pid)
    assert samples.share("parent", "busy") > 0.7, samples


def test_a_named_process_has_its_frames_from_the_start(cbpfprof, script, spawn):
    target = spawn(script, 200)
    target.read_line()
    samples = cbpfprof.record("-p", target.pid, "-d", 0.3).samples
    assert samples.share("parent") > 0.8, samples


def lacking_frames(samples):
    """Those that ran the interpreter's loop, and have no Python frame."""
    return samples.under("_PyEval_EvalFrameDefault").where(lambda s: "<module>" not in s.names)


@pytest.mark.parametrize("name", ["python3", "billing"])
def test_a_running_process_of_any_name_has_frames_in_its_first_sample(
    cbpfprof, script, spawn, tmp_path, name
):
    target = spawn(shutil.copy(Path(PYTHON).resolve(), tmp_path / name), script, 200)
    target.read_line()
    samples = cbpfprof.record("-a", "-d", 0.3).samples.where(pid=target.pid)
    assert samples.under("parent").total > 0
    assert lacking_frames(samples).total == 0, samples


def test_the_agent_has_a_running_process_ready_before_it_samples(cbpfprof, script, spawn, tmp_path):
    target = spawn(script, 200)
    target.read_line()
    with Agent(tmp_path, "--store", "store", "--listen", "127.0.0.1:0", "-F", 199) as agent:
        wait_for_metric(agent, "samples_stored_total", 10)
        agent.stop()
    assert cbpfprof.run("query", "--store", "store", "-o", "out.pb.gz").returncode == 0
    samples = Profile(tmp_path / "out.pb.gz").samples.where(pid=target.pid)
    assert samples.under("parent").total > 0
    assert lacking_frames(samples).total == 0, samples


SLEEPERS = """import os
for _ in range(100):
    if not (pid := os.fork()):
        os.read(0, 1)
        os._exit(0)
    print(pid, flush=True)
os.read(0, 1)"""


def test_idle_processes_past_the_first_64_are_prepared_while_sampling_runs(cbpfprof, spawn):
    parent = spawn(PYTHON, "-c", SLEEPERS)
    sleepers = {parent.read_line() for _ in range(100)}
    with cbpfprof.recording("-a", "-v") as recording:
        log = recording.folder / "stderr"
        line = re.compile(r"process (\d+) runs CPython")
        wait_until(lambda: sleepers <= set(line.findall(log.read_text())))


def test_a_prepared_process_that_runs_another_program_loses_its_runtime(cbpfprof, spawn, workload):
    code = "import os, sys; print(flush=True); input(); os.execv(sys.argv[1], sys.argv[1:])"
    target = spawn(PYTHON, "-c", code, workload("spin"), 300)
    target.read_line()
    with cbpfprof.recording("-p", target.pid) as recording:
        target.release()
        target.finish()
    spun = recording.samples.under("hot")
    assert spun.total > 100
    assert {frame.mapping.path for sample in spun for frame in sample.frames}.isdisjoint(
        {"[interpreted]"}
    )


def test_a_prepared_process_that_sleeps_keeps_no_other_mount_busy(cbpfprof, spawn, tmp_path):
    """Both run one file, which is held through the mount of the first."""
    (tmp_path / "bin").mkdir()
    program = Path(shutil.copy(Path(PYTHON).resolve(), tmp_path / "bin"))
    points, sleepers = [tmp_path / "first", tmp_path / "second"], []
    try:
        for point in points:
            point.mkdir()
            subprocess.run(["mount", "--bind", program.parent, point], check=True)
            sleepers.append(spawn(point / program.name, "-c", "print(flush=True); input()"))
            sleepers[-1].read_line()
        with cbpfprof.recording("-a"):
            sleepers[0].stop()
            unmount = ["umount", points[0]]
            wait_until(lambda: not subprocess.run(unmount, capture_output=True).returncode)
    finally:
        subprocess.run(["umount", "--lazy", *points], capture_output=True)


def test_a_linked_interpreter_that_never_runs_hides_no_other(cbpfprof, script, spawn, tool):
    tool("perl")
    libperl = next(Path("/usr/lib").glob("*/libperl.so.*"), None) or pytest.skip("no libperl")
    target = spawn("env", f"LD_PRELOAD={libperl}", script, 200)
    target.read_line()
    samples = cbpfprof.record("-p", target.pid, "-d", 0.3).samples
    assert samples.share("parent") > 0.8, samples


def test_a_fork_and_its_next_program_have_their_own_frames(cbpfprof, script):
    samples = cbpfprof.record("--", script, 0.3, "fork").samples
    parent, child, successor = (samples.under(name) for name in ("parent", "child", "successor"))
    assert min(parent.total, child.total, successor.total) > samples.total / 6, samples
    assert child.label_values("pid") == successor.label_values("pid") != parent.label_values("pid")


@pytest.mark.parametrize(
    ("flags", "has_frames"),
    [("--no-python", False), ("--no-runtimes", False), ("--no-php --no-node --no-java", True)],
)
def test_a_flag_turns_off_its_runtime_alone(cbpfprof, script, flags, has_frames):
    recording = cbpfprof.record(*flags.split(), "--", script, 0.2)
    assert recording.samples.share("_PyEval_EvalFrameDefault") > 0.5
    assert bool(recording.samples.under("busy")) == has_frames
    assert bool(recording.stats["runtime_frames"]) == has_frames


def test_an_unsupported_build_gives_one_notice_and_native_frames(cbpfprof, future_python):
    recording = cbpfprof.record("--", "sh", "-c", '"$0"; "$0"; "$0"', future_python)
    notices = [line for line in recording.stderr.splitlines() if "only native frames" in line]
    assert len(notices) == 1, recording.stderr
    assert f"CPython 3.99.0 in {future_python}" in notices[0]
    assert recording.samples.share("main", "_PyEval_EvalFrameDefault") > 0.5
    assert not recording.stats["runtime_frames"]


def test_doctor_lists_running_runtimes_and_those_on_path(
    cbpfprof, privileged, spawn, future_python, tmp_path
):
    copy = shutil.copy(Path(PYTHON).resolve(), tmp_path / "python-copy")
    for _ in range(2):
        code = "import sys; print(sys.version.split()[0], flush=True); input()"
        version = spawn(copy, "-c", code).read_line()
    result = cbpfprof.run("doctor", env={"PATH": str(future_python.parent)})
    rows = re.findall(r"^(\w+) +python runtime +(.*)", result.stdout, re.M)
    assert result.returncode == 0, result.stdout
    assert ("ok", f"CPython {version} in {copy} (2 processes): supported") in rows
    refused = f"CPython 3.99.0 in {future_python} (on PATH): not supported"
    assert [verdict for verdict, state in rows if state.startswith(refused)] == ["warn"]


def wait_for_metric(agent, name, least):
    for _ in range(100):
        with urllib.request.urlopen(f"{agent.url}/debug/pprof/profile?seconds=1") as reply:
            reply.read()
        with urllib.request.urlopen(f"{agent.url}/metrics") as reply:
            metrics = dict(re.findall(r"^cbpfprof_(\w+) (\S+)", reply.read().decode(), re.M))
        if float(metrics[name]) >= least:
            return metrics
    pytest.fail(f"{name} stays at {metrics[name]}")


def test_the_agent_stores_frames_once_its_config_allows(cbpfprof, script, spawn, tmp_path):
    target = spawn(script, 200)
    target.read_line()
    config, store = tmp_path / "agent.yaml", tmp_path / "store"
    config.write_text("no-python: true\n")
    flags = ["--config", config, "--store", store, "--listen", "127.0.0.1:0", "-F", 199]
    with Agent(tmp_path, *flags, "-p", target.pid) as agent:
        assert wait_for_metric(agent, "samples_stored_total", 10)["runtime_frames_total"] == "0"
        config.write_text("no-python: false\n")
        assert "reloaded" in agent.reload()
        metrics = wait_for_metric(agent, "runtime_frames_total", 30)
        assert metrics["runtime_frames_unnamed_total"] == "0"
        agent.stop()
    assert cbpfprof.run("query", "--store", store, "-o", "out.pb.gz").returncode == 0
    frames = frames_called(Profile(tmp_path / "out.pb.gz").samples, "parent")
    assert {frame.mapping.path for frame in frames} == {"[interpreted]"}
