"""doctor, and failed starts, on hosts that really lack what sampling needs."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.host import has_own_perf_events, need_perf_events
from harness.profiler import PROGRAM, Profiler
from harness.restrictions import HIDE_BTF, NOBODY, blocking, nobody_with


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
    assert rows(result.stdout, "ok")["backend"][0] == "bpf"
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
    record = cbpfprof.run("--backend", "bpf", "-d", "0.1", prefix=prefix)
    falls_back = check != "/proc" and has_own_perf_events(prefix)
    name, (state, remedy) = next(
        iter(rows(doctor.stdout, "warn" if falls_back else "FAIL").items())
    )
    assert (doctor.returncode, name) == (0 if falls_back else 1, check), doctor.stdout
    assert ("backend" in rows(doctor.stdout, "warn")) == falls_back
    assert fix in remedy
    assert (record.returncode, record.stderr) == (1, f"cbpfprof: {state}: {remedy}\n")


def test_the_capabilities_that_doctor_suggests_are_enough(cbpfprof):
    need_perf_events(nobody_with("perfmon"))
    advice = cbpfprof.run("doctor", prefix=NOBODY).stdout
    suggested = re.findall(
        r"cap_(\w+)", (rows(advice, "FAIL") | rows(advice, "warn"))["capabilities"][1]
    )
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
