"""`stat`. Nothing here counts the whole system: no PID namespace would confine that."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.cgroups import own_cgroups
from harness.profiler import PROGRAM

PAGES = 2000
FAULTS = pytest.approx(4 * PAGES + 150, abs=150)

pytestmark = pytest.mark.usefixtures("privileged")


def events(report):
    return {event["event"]: event for event in report["events"]}


def faults(report):
    return events(report)["page-faults"]["value"]


@pytest.fixture
def stat(cbpfprof):
    def run(*arguments, status=0):
        result = cbpfprof.run("stat", "--json", *arguments)
        assert result.returncode == status, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


def test_stat_agrees_with_perf_stat(stat, workload, tool):
    command = [workload("counted"), str(PAGES)]
    perf = [tool("perf"), "stat", "-x,", "-e", "page-faults,cycles", "--", *command]
    peer = subprocess.run(perf, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if peer.returncode:
        pytest.skip(f"perf does not work here: {peer.stderr}")
    (ours,) = stat("--", *command)
    theirs = int(re.findall(r"(?m)^(\d+),,page-faults", peer.stderr)[0])
    assert faults(ours) == FAULTS
    assert faults(ours) == pytest.approx(theirs, abs=25)
    lacks_cycles = "<not supported>" in peer.stderr
    assert (events(ours)["cycles"]["status"] == "not supported") == lacks_cycles


def test_stat_times_agree_with_the_work(stat, workload):
    (report,) = stat("--", workload("spin"), 200)
    clock = events(report)["task-clock"]
    assert report["user_ns"] + report["sys_ns"] == pytest.approx(200e6, rel=0.25)
    assert 180e6 < clock["value"] <= report["elapsed_ns"]
    assert clock["rate"] == pytest.approx(clock["value"] / report["elapsed_ns"])


@pytest.mark.parametrize("scope", ["pid", "tid", "cgroup"])
def test_stat_counts_a_running_target(cbpfprof, spawn, workload, scope):
    with own_cgroups() as cgroups:
        target = spawn(workload("counted"), PAGES).at_gate()
        cgroups.move(target.pid, "counted")
        name = cgroups.make("counted") if scope == "cgroup" else f"{target.pid},{target.pid}"
        counter = spawn(*cbpfprof.command("stat", f"--{scope}", name, "-I", 20, "--json"))
        try:
            lines = [counter.read_line()]
            target.release()
            target.at_gate()
            counter.send_signal(signal.SIGINT)
            lines += counter.finish().splitlines()
        finally:
            target.finish()
    *intervals, total = map(json.loads, lines)
    expected = PAGES if scope == "tid" else 4 * PAGES
    assert expected <= faults(total) < expected + 200
    assert sum(map(faults, intervals)) == faults(total)
    assert sum(each["elapsed_ns"] for each in intervals) == total["elapsed_ns"]
    assert total["user_ns"] is None


def test_stat_on_one_cpu_is_not_scaled_up(stat, workload):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    command = ["--", "taskset", "-c", cpus[0], workload("counted"), PAGES]
    assert 4 * PAGES <= faults(stat("-C", cpus[0], *command)[0]) < 5 * PAGES
    assert faults(stat("-C", cpus[1], *command)[0]) < 200


def test_stat_repeats_give_the_mean_and_its_spread(stat, workload):
    grow = f"echo >> n; exec {workload('counted')} $(($(wc -l < n) * 1000))"
    (report,) = stat("-r", 3, "-e", "page-faults", "--", "sh", "-c", grow)
    assert report["runs"] == 3
    assert faults(report) == pytest.approx(8000, abs=600)
    assert report["events"][0]["spread"]["stddev"] == pytest.approx(4000, abs=100)


def test_stat_ends_as_record_does(cbpfprof, stat, spawn, tmp_path):
    assert stat("-r", 5, "--", "sh", "-c", "echo noise; exit 3", status=3)[0]["runs"] == 1
    assert stat("--", "no-such-program", status=127) == []
    assert stat("-d", "50ms", "--", "sleep", 600)[0]["elapsed_ns"] >= 50e6
    assert stat("-p", spawn("sleep", 0.3).pid)[0]["kind"] == "total"

    command = ["--", "sh", "-c", "echo ready; exec sleep 600"]
    counter = spawn(*cbpfprof.command("stat", "-o", tmp_path / "table", *command)).at_gate()
    counter.send_signal(signal.SIGINT)
    assert counter.wait(60) == 128 + signal.SIGINT
    assert re.search(r"\d msec task-clock +# +[\d.]+ CPUs", (tmp_path / "table").read_text())


def test_stat_counts_an_own_command_without_root():
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if paranoid != 2:
        pytest.skip("needs kernel.perf_event_paranoid=2")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        program = shutil.copy(PROGRAM, folder)

        def run(*flags):
            command = [program, "stat", "--json", *flags, "--", "true"]
            return subprocess.run(command, user=65534, capture_output=True, text=True)

        own, foreign = run(), run("-p", str(os.getpid()))
    assert events(json.loads(own.stdout))["page-faults:u"]["value"] > 10
    assert "only user mode" in own.stderr
    assert foreign.returncode == 1 and "permission denied; it takes sudo" in foreign.stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-e page-fualts", 2, "page-faults"),
        ("-r 0", 2, "from 1 to"),
        ("-r 2 -I 100", 2, "cannot go with"),
        ("--cgroup x -p 1", 2, "cannot go with"),
        ("-p 4000000", 1, "no such process"),
        ("-C 8000", 1, "no such CPU"),
        ("-o missing/out", 1, "missing"),
    ],
)
def test_stat_refuses_before_the_command_runs(cbpfprof, tmp_path, flags, status, message):
    result = cbpfprof.run("stat", *flags.split(), "--", "touch", "ran")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "ran").exists()
