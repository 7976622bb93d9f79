"""The last heap profile of a process that the kernel kills at its cgroup's memory limit."""

import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.heap_services import FOLLOWS, MIB, build_hoard, heap_samples, mib, with_sampler
from harness.processes import wait_until

LIMIT_MIB = 160
KILLED = r"(\w+) \(PID (\d+)\) was killed for lack of memory; its last heap profile is in ([^\s,]+)"


@pytest.fixture
def limited():
    """Goes before a command that is to run under the limit."""
    with tempfile.TemporaryDirectory(dir="/sys/fs/cgroup", ignore_cleanup_errors=True) as name:
        Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+memory")
        Path(name, "memory.max").write_text(str(LIMIT_MIB * MIB))
        yield ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', name]


@pytest.fixture
def floods(workload, folder):
    """By program: its arguments, and the function that fills the memory."""
    return {
        "grows": ([workload("grows"), "flood"], "flood"),
        "hoard": ([build_hoard(folder), "flood", "/dev/null"], "main.flood"),
    }


def assert_filled_the_limit(samples, function):
    """The Go program holds 40 MiB more elsewhere, which may be untouched."""
    assert 0.4 * LIMIT_MIB < mib(samples, function) < 1.3 * LIMIT_MIB


@pytest.mark.parametrize("has_store", [True, False])
def test_the_agent_saves_the_heap_of_a_real_kill_only(
    floods, limited, spawn, folder, sysctl, has_store
):
    """No reading is due for an hour. At level 2 the agent drops CAP_SYS_ADMIN where it can."""
    sysctl(perf_event_paranoid=3 if has_store else 2)
    flags = ["--collect", "cpu,heap", "--interval", "1h", "--listen", "127.0.0.1:0"]
    flags += ["--store", "store"] * has_store
    sampler = with_sampler(folder)
    with Agent(folder, *flags, prefix=["env", f"XDG_CACHE_HOME={folder}"]) as agent:
        bystander = spawn(*limited, *sampler, floods["grows"][0][0]).at_gate()
        agent.wait_for_log(FOLLOWS)
        bystander.release()
        bystander.at_gate().send_signal(signal.SIGKILL)
        bystander.wait()
        for count, (program, (command, function)) in enumerate(floods.items(), 1):
            victim = spawn(*limited, *sampler * (program == "grows"), *command)
            if program == "grows":
                victim.at_gate().release()
            assert victim.wait() == -signal.SIGKILL
            line = agent.wait_for_log("lack of memory", count)
            ((name, pid, path),) = re.findall(KILLED, line) or pytest.fail(agent.log)
            saved = folder / path
            assert (name, int(pid)) == (program, victim.pid)
            assert saved.parent == folder / ("store/oom" if has_store else "cbpfprof/oom")
            assert (saved.stat().st_mode & 0o777, saved.parent.stat().st_mode & 0o777) == (
                0o600,
                0o700,
            )
            assert heap_samples(saved).label_values("pid") == {victim.pid}
            assert_filled_the_limit(heap_samples(saved), function)
        wait_until(lambda: agent.metrics()["oom_profiles_written_total"] == 2)
        assert agent.metrics()["oom_kills_total"] == 2
        (folder / "after.pb.gz").write_bytes(agent.fetch("/debug/pprof/heap"))
        after = heap_samples(folder / "after.pb.gz")
        assert mib(after, "flood") == mib(after, "main.flood") == 0
        agent.stop()


@pytest.mark.parametrize("program", ["grows", "hoard"])
def test_record_says_where_the_heap_is_in_a_pid_namespace(
    cbpfprof, floods, limited, spawn, folder, program
):
    command, function = floods[program]
    isolated = [shutil.which("unshare"), "-pf", "--mount-proc", cbpfprof.program]
    with (folder / "log").open("wb") as log:
        flags = ["--heap", "-o", "out.pb.gz", "--", *limited, *command]
        run = spawn(*isolated, *flags, cwd=folder, stderr=log)
    run.release()
    status, log = run.wait(), (folder / "log").read_text()
    assert status == 128 + signal.SIGKILL, log
    ((name, pid, path),) = re.findall(KILLED, log) or pytest.fail(log)
    assert (name, path) == (program, "out.pb.gz")
    assert_filled_the_limit(heap_samples(folder / path).where(pid=int(pid)), function)


def test_record_calls_no_other_kill_one_for_lack_of_memory(cbpfprof, limited):
    result = cbpfprof.run("--heap", "--", *limited, "sh", "-c", "kill -9 $$")
    assert result.returncode == 128 + signal.SIGKILL, result.stderr
    assert "lack of memory" not in result.stderr
