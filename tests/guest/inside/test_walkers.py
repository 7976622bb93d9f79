"""Each runtime's walker passes the verifier inside each kind of BPF program.

A walker's programs load all or none, so frames from one source prove the others of the same run.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.pprof import Profile
from harness.processes import Child
from harness.server_java import compile_java
from harness.stacks import MAIN, shape

from .common import findings

PYTHON = "def in_python():\n print('ready', flush=True)\n while True: pass\nin_python()"
PHP = 'function in_php() { echo "ready\\n"; for (;;); } in_php();'
NODE = "function in_node() { fs.writeSync(1, 'ready\\n'); for (;;); } in_node()"
EVENTS = "faults,sched:sched_switch,syscalls:sys_enter_getppid"


def send(runtimes, number):
    for runtime in runtimes.values():
        runtime.send_signal(number)


@pytest.fixture(scope="module")
def runtimes(tmp_path_factory):
    """Stopped processes, by a function that they spin in."""
    classes = compile_java(tmp_path_factory.mktemp("classes"), "Phase", "Chain", "Cases", "Server")
    commands = {
        "in_python": [sys.executable, "-S", "-c", PYTHON],
        "in_php": ["php", "-n", "-r", PHP],
        "in_node": ["node", "-e", NODE],
        "shop.Chain.leaf(long)": ["java", "-Xint", "-cp", classes, "shop.Chain", 10**6],
    }
    started = {}
    subprocess.run(["mount", "-t", "tracefs", "none", "/sys/kernel/tracing"], check=True)
    for function, command in commands.items():
        started[function] = Child(*command).at_gate()
        send(started, signal.SIGSTOP)
    yield started
    for runtime in started.values():
        runtime.stop()


@pytest.mark.parametrize(
    "flags",
    [["--unwind", "fp"], ["-e", EVENTS], ["--probe", "kernel:schedule"], ["--wall"]],
    ids=["frame-pointers", "events", "probe", "wall"],
)
def test_every_walker_gives_frames(cbpfprof, folder, runtimes, spawn, flags):
    pids = ",".join(str(runtime.pid) for runtime in runtimes.values())
    gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
    command = cbpfprof.command("-p", pids, "-o", "out.pb.gz", *flags, *gate)
    profiler = spawn(*command, cwd=folder).at_gate()
    send(runtimes, signal.SIGCONT)
    time.sleep(3)
    send(runtimes, signal.SIGSTOP)
    profiler.finish()

    samples = Profile(folder / "out.pb.gz").samples
    assert [function for function in runtimes if not samples.under(function)] == []


def test_without_the_bpf_jit_native_stacks_stay_and_doctor_says_what_is_off(cbpfprof, workload):
    switch = Path("/proc/sys/net/core/bpf_jit_enable")
    switch.write_text("0")
    try:
        doctor = cbpfprof.run("doctor", prefix=["env", "PATH=/none"])
        run = cbpfprof.record("-F", 199, "--", workload("spin"), 500)
    finally:
        switch.write_text("1")
    assert doctor.returncode == 0, doctor.stdout
    assert "only native frames" in findings(doctor.stdout, "warn")["BPF JIT"]
    assert run.samples.where(lambda s: shape(s) == ("hot", *MAIN)).total > 20
