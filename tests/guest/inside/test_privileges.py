"""What each capability and each restriction of the kernel costs, as docs/security.md has it."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.pprof import Profile
from harness.processes import wait_until
from harness.stacks import MAIN, shape

from .common import KERNEL, READS_ZEROS, findings

LOADER = "/lib64/ld-linux-x86-64.so.2"
OWNER = 12345
NAMING = {"sys_ptrace", "dac_read_search", "checkpoint_restore", "syslog"}
ENOUGH = {"bpf", "perfmon", *NAMING}
EVERYTHING = {"public", "private", "deleted", "kernel"}


def as_user(user, capabilities=(), memlock="unlimited"):
    names = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    user = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    keep = [f"--inh-caps={names}", f"--ambient-caps={names}"]
    return ["prlimit", f"--memlock={memlock}", "setpriv", *user, *keep]


def bytes_read(pid):
    return int(re.findall(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0])


def cpu_ns(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


@pytest.fixture(autouse=True)
def _upstream_paranoia(sysctl):
    sysctl(perf_event_paranoid=2)


@pytest.fixture
def named(cbpfprof, folder, workload, spawn):
    """Profiles another user's processes, and returns the kinds of code that got names."""
    programs = Path(tempfile.mkdtemp(dir="/dev/shm"))  # on an overlay, new files need more
    programs.chmod(0o755)

    def run(prefix):
        targets = {}
        for kind in ("public", "private", "deleted"):
            program = shutil.copy(workload("spin"), programs / kind)
            os.chown(program, OWNER, OWNER)
            program.chmod(0o700 if kind == "private" else 0o755)
            # Run by the loader, the file is not the process's exe, and is like any library.
            targets[kind] = spawn(*as_user(OWNER), LOADER, program, 10**6).at_gate()
        (programs / "deleted").unlink()
        pids = ",".join(str(target.pid) for target in targets.values())
        reader = spawn(*READS_ZEROS)
        wait_until(lambda: bytes_read(reader.pid) > 1 << 20)
        # The targets start with the sampling, so that they do not slow down the profiler's start.
        reader.send_signal(signal.SIGSTOP)
        script = "echo ready; read -r _; true"
        flags = [
            "-p",
            f"{pids},{reader.pid}",
            "-F",
            499,
            "-o",
            "out.pb.gz",
            "--",
            "sh",
            "-c",
            script,
        ]
        profiler = spawn(*prefix, *cbpfprof.command(*flags), cwd=folder).at_gate()
        reader.send_signal(signal.SIGCONT)
        for target in targets.values():
            target.release()
        busy = [reader, *targets.values()]
        goals = {target.pid: cpu_ns(target.pid) + 200_000_000 for target in busy}
        wait_until(lambda: all(cpu_ns(pid) > goal for pid, goal in goals.items()))
        for target in busy:
            target.send_signal(signal.SIGSTOP)
        profiler.finish()

        samples = Profile(folder / "out.pb.gz").samples
        assert all(samples.where(pid=t.pid).total > 20 for t in (reader, *targets.values()))
        found = {k for k, t in targets.items() if samples.where(pid=t.pid).share("hot") > 0.8}
        return found | ({"kernel"} if samples.where(pid=reader.pid).under("vfs_read") else set())

    yield run
    shutil.rmtree(programs)


@pytest.mark.parametrize(
    ("missing", "unnamed"),
    [
        (None, set()),
        ("sys_ptrace", {"public", "private", "deleted"}),
        ("dac_read_search", {"private", "deleted"}),
        ("checkpoint_restore", {"deleted"}),
        ("syslog", {"kernel"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_missing_capability_costs_only_its_own_names(named, missing, unnamed):
    assert named(as_user(4321, ENOUGH - {missing})) == EVERYTHING - unnamed


@pytest.mark.parametrize("missing", ["bpf", "perfmon"])
def test_there_is_no_bpf_without(cbpfprof, missing):
    result = cbpfprof.run("--backend", "bpf", "-d", "0.1", prefix=as_user(4321, ENOUGH - {missing}))
    assert result.returncode == 1
    assert f"sampling needs CAP_{missing.upper()}:" in result.stderr


def test_two_capabilities_give_whole_stacks_of_the_users_own_command(cbpfprof, folder, workload):
    program = shutil.copy(workload("spin", "-fomit-frame-pointer"), folder)
    result = cbpfprof.run(
        "-F", 499, "-o", "out.pb.gz", "--", program, 300, prefix=as_user(4321, ["bpf", "perfmon"])
    )
    assert result.returncode == 0, result.stderr
    samples = Profile(folder / "out.pb.gz").samples
    assert samples.where(lambda s: shape(s) == ("hot", *MAIN)).total > 100


@pytest.mark.parametrize("memlock", [8 << 20, 0])
@pytest.mark.parametrize("paranoid", [2, 1])
def test_a_plain_user_profiles_their_own_command(
    cbpfprof, folder, workload, sysctl, paranoid, memlock
):
    sysctl(perf_event_paranoid=paranoid)
    program = shutil.copy(workload("spin", "-fomit-frame-pointer"), folder)
    script = f"{program} 500; exec {' '.join(map(str, READS_ZEROS))} count=500"
    flags = ["-F", 199, "-o", "out.pb.gz", "--", "sh", "-c", script]
    result = cbpfprof.run(*flags, prefix=as_user(4321, memlock=memlock))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("--backend perf") == 1
    samples = Profile(folder / "out.pb.gz").samples
    assert samples.where(lambda s: shape(s) == ("hot", *MAIN)).total > 70
    in_kernel = samples.where(lambda s: s.frames[0].in_kernel).total
    unseen = samples.under("[kernel or unsampled]").total
    assert (in_kernel > 0, unseen > 0) == (paranoid == 1, paranoid == 2)


def test_a_plain_user_is_told_of_debians_paranoid_level(cbpfprof, sysctl):
    sysctl(perf_event_paranoid=3)
    for backend in ("auto", "perf"):
        result = cbpfprof.run("--backend", backend, "--", "true", prefix=as_user(4321))
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert "kernel.perf_event_paranoid=2" in result.stderr


def test_debians_paranoid_level_admits_only_sys_admin(cbpfprof, sysctl, named):
    sysctl(perf_event_paranoid=3)
    refused = cbpfprof.run("-d", "0.1", prefix=as_user(4321, ENOUGH))
    assert refused.returncode == 1
    assert "kernel.perf_event_paranoid is 3, which admits only CAP_SYS_ADMIN" in refused.stderr
    stood_in_for = {"bpf", "perfmon", "checkpoint_restore"}
    assert named(as_user(4321, ENOUGH - stood_in_for | {"sys_admin"})) == EVERYTHING


@pytest.mark.parametrize("paranoid", [2, 3])
def test_doctors_advice_to_a_plain_user_is_enough(cbpfprof, sysctl, paranoid):
    sysctl(perf_event_paranoid=paranoid)
    plain = [*as_user(4321, memlock=65536), "env", "PATH=/none"]
    advice = cbpfprof.run("doctor", prefix=plain).stdout
    commands = set(re.findall(r"`sudo (.*?)`", advice))
    for command in commands:
        path = f"{cbpfprof.folder}:{os.environ['PATH']}"
        subprocess.run(command, shell=True, check=True, env={"PATH": path})

    result = cbpfprof.run("doctor", prefix=plain)
    assert (result.returncode, findings(result.stdout, "warn")) == (0, {}), advice + result.stdout


def test_locked_memory_limits_maps_only_before_5_11(cbpfprof):
    flags = ["--backend", "bpf", "-d", "0.1"]
    low = cbpfprof.run(*flags, prefix=as_user(4321, ENOUGH, memlock=65536))
    if KERNEL >= (5, 11):
        assert low.returncode == 0, low.stderr
        return
    assert low.returncode == 1
    assert "RLIMIT_MEMLOCK is 64 KiB" in low.stderr
    raised = cbpfprof.run(*flags, prefix=as_user(4321, {*ENOUGH, "sys_resource"}, 65536))
    assert raised.returncode == 0, raised.stderr


def test_a_kernel_probe_needs_no_sys_admin(cbpfprof):
    flags = ["--probe", "kernel:vfs_read", "--arg", 3, "-o", "out.pb.gz"]
    result = cbpfprof.run(*flags, "--", *READS_ZEROS, "count=7", prefix=as_user(4321, ENOUGH))
    assert result.returncode == 0, result.stderr
    samples = Profile(cbpfprof.folder / "out.pb.gz").samples
    assert samples.where(arg=1 << 20).under("vfs_read").total == 7


def test_a_programs_probe_needs_sys_admin_on_newer_kernels(cbpfprof, folder, workload):
    program = shutil.copy(workload("spin"), folder)
    flags = ["--probe", f"{program}:hot", "-o", "out.pb.gz", "-a", "--", program, 1]
    result = cbpfprof.run(*flags, prefix=as_user(4321, ENOUGH))
    if KERNEL < (6, 0):
        assert result.returncode == 0, result.stderr
        assert Profile(folder / "out.pb.gz").samples.under("hot").total == 1
    else:
        assert (result.returncode, "takes CAP_SYS_ADMIN" in result.stderr) == (1, True)


def test_kptr_restrict_1_hides_nothing_from_root(named, sysctl):
    sysctl(kptr_restrict=1)
    assert named([]) == EVERYTHING


def test_kptr_restrict_2_costs_kernel_names_and_doctor_says_so(cbpfprof, named, sysctl):
    sysctl(kptr_restrict=2)
    assert named([]) == EVERYTHING - {"kernel"}
    doctor = cbpfprof.run("doctor", prefix=["env", "PATH=/none"])
    assert doctor.returncode == 0
    assert "kernel.kptr_restrict=1" in findings(doctor.stdout, "warn")["kptr_restrict"]
