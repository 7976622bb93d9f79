"""An agent at its defaults, and what it uses."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.processes import Child

from ._common import PROGRAM, proc_fields
from ._peak import MIB, children, map_bytes, resident_bytes


def loop(command: list[str]) -> list[str]:
    return ["sh", "-c", f"while {shlex.join(command)}; do :; done"]


@contextmanager
def agent_under(store: Path, commands: list[list[str]], *flags: str) -> Iterator[int]:
    """Gives the agent's PID."""
    with ExitStack() as cleanup:
        for command in commands:
            cleanup.callback(Child(*command, stdout=subprocess.DEVNULL).stop)
        agent = Child(PROGRAM, "agent", "--store", store, *flags, stderr=subprocess.DEVNULL)
        cleanup.callback(agent.stop)
        yield agent.pid
        if agent.poll() is not None:
            raise RuntimeError(f"the agent ended with {agent.returncode}")


def process_ns(pid: int) -> int:
    """Its own CPU time, its live workers' and that of the workers that have ended."""
    live = [pid, *children(pid)]
    ended_ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[15:17]))
    live_ns = sum(int(Path(f"/proc/{each}/schedstat").read_text().split()[0]) for each in live)
    return live_ns + ended_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def bpf_ns(pid: int) -> int:
    descriptors = map(proc_fields, Path(f"/proc/{pid}/fdinfo").iterdir())
    programs = {d["prog_id"]: int(d["run_time_ns"]) for d in descriptors if "run_time_ns" in d}
    return sum(programs.values())


def memory_mib(pid: int) -> float:
    return (resident_bytes(pid) + map_bytes(pid)) / MIB
