"""A CPU that comes online gives samples, whether it was off at the start or went off since."""

import time
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.pprof import Profile
from harness.stacks import MAIN, shape

from .common import capabilities, stored

CAP_SYS_ADMIN = 21
TWO_DRAINS_S = 1.5


def set_online(is_online):
    Path("/sys/devices/system/cpu/cpu1/online").write_text(str(int(is_online)))


@pytest.fixture(autouse=True)
def _online_afterwards():
    yield
    set_online(True)


@pytest.fixture
def plug(workload, spawn):
    """plug() brings CPU 1 online, and returns a PID that has since worked there."""
    program = workload("spin")

    def run():
        set_online(True)
        time.sleep(TWO_DRAINS_S)
        target = spawn("taskset", "-c", 1, program, 1000)
        target.finish()
        return target.pid

    return run


def assert_whole(samples, pids):
    counts = [samples.where(lambda s: shape(s) == ("hot", *MAIN), pid=pid).total for pid in pids]
    assert min(counts) >= 10, counts


@pytest.mark.parametrize("flags", [[], ["--wall"]], ids=["cpu", "wall"])
def test_a_recording_follows_a_cpu(cbpfprof, folder, plug, spawn, flags):
    set_online(False)
    gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
    command = cbpfprof.command("-a", "-F", 199, "-o", "out.pb.gz", *flags, *gate)
    profiler = spawn(*command, cwd=folder).at_gate()
    off_at_the_start = plug()
    set_online(False)
    back_at_once = plug()
    profiler.finish()
    assert_whole(Profile(folder / "out.pb.gz").samples, [off_at_the_start, back_at_once])


def test_an_event_follows_a_cpu(cbpfprof, folder, plug, spawn):
    gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
    command = cbpfprof.command("-a", "-e", "faults", "-c", 1, "-o", "out.pb.gz", *gate)
    profiler = spawn(*command, cwd=folder).at_gate()
    set_online(False)
    pid = plug()
    profiler.finish()
    assert Profile(folder / "out.pb.gz").samples.where(pid=pid, comm="spin").total >= 10


@pytest.mark.parametrize("paranoid", [2, 3])
def test_the_agent_keeps_just_what_a_new_cpu_needs(cbpfprof, folder, plug, sysctl, paranoid):
    sysctl(perf_event_paranoid=paranoid)
    set_online(False)
    with Agent(folder, "--store", "store", "-F", 199) as agent:
        assert capabilities(agent.pid) >> CAP_SYS_ADMIN & 1 == (paranoid == 3)
        off_at_the_start = plug()
        set_online(False)
        time.sleep(TWO_DRAINS_S)
        back_later = plug()
        agent.stop()
    assert_whole(stored(cbpfprof), [off_at_the_start, back_later])


def test_a_cpu_that_cannot_be_opened_is_logged_once_and_retried(cbpfprof, folder, plug, sysctl):
    sysctl(perf_event_paranoid=2)
    set_online(False)
    with Agent(folder, "--store", "store", "-F", 199) as agent:
        sysctl(perf_event_paranoid=3)
        refused = plug()
        assert "perf_event_paranoid is 3" in agent.wait_for_log("CPU 1 .*not sampled")
        sysctl(perf_event_paranoid=2)
        allowed = plug()
        agent.stop()
    assert agent.log.count("not sampled") == 1
    samples = stored(cbpfprof)
    assert not samples.where(pid=refused).under("hot")
    assert_whole(samples, [allowed])
