"""Keeps the profiler away from other people's processes.

The whole run moves into new PID and mount namespaces. The profiler samples only its own PID
namespace, so there "everything" means the test run and what it started. When the run ends, the
kernel ends whatever it left behind.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
OUTER_NAMESPACE = "CBPFPROF_TEST_OUTER_PID_NAMESPACE"
CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF = 21, 38, 39


def _pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid")


def is_isolated() -> bool:
    return os.environ.get(OUTER_NAMESPACE, _pid_namespace()) != _pid_namespace()


def could_sample() -> bool:
    status = Path("/proc/self/status").read_text()
    effective = int(re.findall(r"CapEff:\s*(\w+)", status)[0], 16)
    return any(effective >> bit & 1 for bit in (CAP_SYS_ADMIN, CAP_PERFMON, CAP_BPF))


def can_isolate() -> bool:
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def restart_isolated(python_arguments: list[str]) -> None:
    """Does not return."""
    os.environ[OUTER_NAMESPACE] = _pid_namespace()
    os.environ.pop("SUDO_UID", None)  # the profiler's commands are to stay root
    # The shell stays as PID 1, which has to reap orphans and treats signals differently.
    init = ["sh", "-c", '"$@"; exit $?', "init"]
    sys.stdout.flush()
    os.execvp(UNSHARE[0], [*UNSHARE, *init, sys.executable, "-B", *python_arguments])
