"""doctor, and failed starts, on hosts that really lack what sampling needs."""

import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness.host import need_perf_events
from harness.profiler import PROGRAM, Profiler

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
HIDE_BTF = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs none /sys/kernel/btf && exec "$@"',
    "-",
]
SYSTEM_CALLS = {
    "x86_64": {"bpf": 321, "perf_event_open": 298, "pidfd_open": 434},
    "aarch64": {"bpf": 280, "perf_event_open": 241, "pidfd_open": 434},
}

# Makes one system call fail with EPERM, as a container's profile does, then runs a program.
SECCOMP = """import ctypes, os, struct, sys
LOAD, IF_EQUAL, RETURN, EPERM, ALLOW, PR_SET_SECCOMP = 0x20, 0x15, 6, 0x50001, 0x7FFF0000, 22
rules = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, int(sys.argv[1]))]
rules += [(RETURN, 0, 0, EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(2), program) == 0
os.execv(sys.argv[2], sys.argv[2:])"""


def blocking(call):
    return [sys.executable, "-c", SECCOMP, SYSTEM_CALLS[platform.machine()][call]]


def nobody_with(*capabilities):
    names = ",".join(f"+{name}" for name in capabilities)
    return [*NOBODY, f"--inh-caps={names}", f"--ambient-caps={names}"]


@pytest.fixture
def cbpfprof(privileged):
    """A copy of the program, in a folder that any user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Profiler(Path(folder), Path(shutil.copy(PROGRAM, folder)))


def rows(output, verdict):
    """Each check with this verdict, as {name: (state, fix)}."""
    found = re.findall(rf"^{verdict} +(.+?)  +(.*)(?:\n +fix: (.*))?", output, re.M)
    return {name: (state, fix) for name, state, fix in found}


def test_a_working_host_passes_by_really_sampling(cbpfprof):
    result = cbpfprof.run("doctor")
    assert result.returncode == 0, result.stdout
    assert not rows(result.stdout, "FAIL")
    assert re.match(r"took [1-9]\d* samples", rows(result.stdout, "ok")["trial run"][0])
    assert "--pid=host" in rows(result.stdout, "warn")["PID namespace"][1]


@pytest.mark.parametrize(
    ("prefix", "check", "fix"),
    [
        (NOBODY, "capabilities", "sudo"),
        (nobody_with("bpf"), "capabilities", "cap_perfmon"),
        (["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"], "capabilities", "--cap-add"),
        (["unshare", "--user", "--map-root-user"], "user namespace", "--userns=host"),
        (HIDE_BTF, "BTF", "CONFIG_DEBUG_INFO_BTF"),
        (["unshare", "--pid", "--fork"], "/proc", "--mount-proc"),
        (blocking("bpf"), "system calls", "seccomp"),
        (blocking("perf_event_open"), "system calls", "seccompProfile.type=Unconfined"),
    ],
)
def test_a_failed_start_gives_doctors_cause_in_one_line(cbpfprof, prefix, check, fix):
    doctor = cbpfprof.run("doctor", prefix=prefix)
    record = cbpfprof.run("-d", "0.1", prefix=prefix)
    name, (state, remedy) = next(iter(rows(doctor.stdout, "FAIL").items()))
    assert (doctor.returncode, name) == (1, check), doctor.stdout
    assert fix in remedy
    assert (record.returncode, record.stderr) == (1, f"cbpfprof: {state}: {remedy}\n")


def test_the_capabilities_that_doctor_suggests_are_enough(cbpfprof):
    need_perf_events(nobody_with("perfmon"))
    advice = cbpfprof.run("doctor", prefix=NOBODY).stdout
    suggested = re.findall(r"cap_(\w+)", rows(advice, "FAIL")["capabilities"][1])
    result = cbpfprof.run("doctor", prefix=nobody_with(*suggested))
    assert result.returncode == 0, result.stdout
    assert "file access" in rows(result.stdout, "ok")


def test_the_least_capabilities_work_with_warnings(cbpfprof):
    need_perf_events(nobody_with("perfmon"))
    result = cbpfprof.run("doctor", prefix=nobody_with("bpf", "perfmon"))
    assert result.returncode == 0, result.stdout
    assert "CAP_SYS_PTRACE" in rows(result.stdout, "warn")["file access"][0]


def test_a_memlock_limit_that_cannot_be_raised_is_no_error(cbpfprof):
    prefix = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-sys_resource"]
    result = cbpfprof.run("doctor", prefix=prefix)
    assert result.returncode == 0, result.stdout


def test_a_commands_end_is_seen_where_pidfd_open_is_blocked(cbpfprof):
    result = cbpfprof.run("--", "sh", "-c", "sleep 0.1; exit 7", prefix=blocking("pidfd_open"))
    assert result.returncode == 7, result.stderr
