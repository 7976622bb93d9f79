"""The package's whole life, with systemd as process 1."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.heap_services import FOLLOWS, build_hoard, heap_samples, mib
from harness.processes import SLOWNESS, wait_until
from harness.stacks import MAIN, shape

from .common import READS_ZEROS, stored

CONFIG = Path("/etc/cbpfprof/agent.yaml")
STORE = Path("/var/lib/cbpfprof")
STEP_TIMEOUT_S = 15 * SLOWNESS
UNIT = "cbpfprof.service"
SCRIPT = """
import time
def in_python():
    while time.process_time() < 4: sum(range(9999))
in_python()
"""


def run(*command):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=STEP_TIMEOUT_S)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def state(name):
    return run("systemctl", "show", "--value", "-p", name, UNIT)


def log():
    return run("journalctl", "--no-pager", "-o", "cat", "-u", UNIT)


def wait_for_log(text, count=1):
    deadline = time.monotonic() + STEP_TIMEOUT_S / 4
    while log().count(text) < count:
        assert time.monotonic() < deadline, log()
        assert (state("ActiveState"), state("NRestarts")) == ("active", "0"), log()
        assert "reload failed" not in log()
        time.sleep(1)


def service(name, *command):
    """Runs to its end as another user, with a /tmp of its own."""
    settings = ["-pUser=daemon", "-pPrivateTmp=yes", "-pStandardOutput=null"]
    run("systemd-run", "--wait", "--unit", name, *settings, *command)


@pytest.fixture
def booted():
    wait_until(Path("/run/systemd/private").exists)
    run("systemctl", "start", "basic.target", "dbus.service")


def test_the_package_installs_samples_reloads_stops_and_goes(booted, cbpfprof, workload):
    spin = workload("spin", "-fomit-frame-pointer")
    run("dpkg", "--install", os.environ["CBPFPROF_DEB"])
    assert (state("UnitFileState"), state("ActiveState")) == ("enabled", "active"), log()
    wait_for_log("info: started")
    pid = state("MainPID")
    assert os.getpriority(os.PRIO_PROCESS, int(pid)) == -10

    CONFIG.write_text(CONFIG.read_text() + "freq: 199\nlabel: [stage=reloaded]\n")
    run("systemctl", "reload", UNIT)
    wait_for_log("info: reloaded")
    assert state("MainPID") == pid
    # The first interval reads the kernel's names, which keeps an emulated CPU from the ring.
    wait_until(lambda: cbpfprof.run("query", "--store", STORE, "--folded", "-").stdout)
    reloaded = f"{time.time():.3f}"

    home = Path("/home/private")
    home.mkdir(mode=0o700)
    program = shutil.copy(spin, home)
    shutil.chown(home, "daemon")
    service("native", program, 500)
    service("script", sys.executable, "-S", "-c", SCRIPT)
    service("reader", *READS_ZEROS, "count=500")
    run("systemctl", "stop", UNIT)
    assert (state("Result"), state("ExecMainStatus")) == ("success", "0"), log()
    assert "warning:" not in log() and "error:" not in log(), log()

    samples = stored(cbpfprof, STORE, reloaded).where(stage="reloaded")
    native = samples.where(systemd_unit="native.service")
    assert native.where(lambda s: shape(s) == ("hot", *MAIN)).total > 70
    assert samples.where(systemd_unit="script.service").under("in_python").total > 50
    assert samples.where(systemd_unit="reader.service").under("vfs_read").total > 5

    run("systemctl", "start", "multi-user.target")
    wait_for_log("info: started", 2)
    pid = state("MainPID")
    run("dpkg", "--remove", "cbpfprof")
    assert not Path("/proc", pid).exists()
    assert state("LoadState") == "not-found"
    assert any(STORE.iterdir()) and CONFIG.exists()
    run("dpkg", "--purge", "cbpfprof")
    assert not STORE.exists() and not CONFIG.exists()
    assert not list(Path("/etc/systemd/system").rglob(UNIT))


def test_the_service_saves_the_heaps_of_services_that_pass_their_limit(booted, workload, folder):
    run("dpkg", "--install", os.environ["CBPFPROF_DEB"])
    CONFIG.write_text(CONFIG.read_text() + "collect: cpu,heap\ninterval: 1s\n")
    run("systemctl", "restart", UNIT)
    wait_until(lambda: re.search("info: started.*heap", log()))

    grows, hoard = (shutil.copy(each, folder) for each in (workload("grows"), build_hoard(folder)))
    sampler = "LD_PRELOAD=/usr/lib/cbpfprof/libcbpfprof-heap.so"
    gate = folder / "gate"
    os.mkfifo(gate)
    commands = {
        "flood": ["sh", "-c", f"cat {gate} | {sampler} {grows} flood"],
        "main.flood": [hoard, "flood", "/dev/null"],
    }
    for count, (function, command) in enumerate(commands.items(), 1):
        run("systemd-run", "-pUser=daemon", "-pMemoryMax=160M", "-pStandardOutput=null", *command)
        if function == "flood":
            wait_for_log(FOLLOWS)
            gate.write_text("\n")
        wait_for_log("last heap profile is in", count)
        saved = Path(re.findall(r"last heap profile is in (\S+)", log())[-1])
        assert saved.parent == STORE / "oom"
        assert mib(heap_samples(saved), function) > 64, log()
    run("dpkg", "--purge", "cbpfprof")
    assert not STORE.exists()
