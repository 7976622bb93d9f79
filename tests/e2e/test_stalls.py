"""Nothing that another process, a mount, a disk or a reader of the log does can stall us.

Each obstacle lasts until the test ends, so a test that would wait for it never passes.
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.fuse import FOR_EVER, FUSE_FLAGS, MoodyMount
from harness.pprof import Profile
from harness.processes import SLOWNESS, Child, wait_until
from harness.profiler import PROGRAM
from harness.receivers import DIRECT
from harness.stacks import MAIN, shape
from harness.workloads import SOURCES

pytestmark = pytest.mark.usefixtures("privileged")

AGENT = ["--listen", "127.0.0.1:0", "--interval", "1s", "-F", 499]


@pytest.fixture
def fuse(workload, tmp_path, spawn):
    """It ends before `spawn` does, which frees the processes that wait for it."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this kernel has no FUSE")
    mount = MoodyMount(workload("moody_fs", *FUSE_FLAGS), tmp_path)
    yield mount
    mount.close()


def run_bystander(spawn, workload):
    """Its file is new to the profiler."""
    process = spawn(workload("spin", "-DHOT=bystander"), 300)
    process.finish()
    return process.pid


def assert_whole_and_named(samples, name="bystander"):
    right = samples.where(lambda s: shape(s)[-len(MAIN) - 1 :] == (name, *MAIN))
    assert right.total > 60, samples
    assert right.total > 0.9 * samples.total, samples


def jit_on(fuse, cbpfprof, workload, spawn, steps):
    """Starts tests/workloads/jit.c with the mount for its /tmp and its working directory."""
    os.link(workload("jit"), cbpfprof.folder / "jit")
    inside = 'exec 3<jit && mount --bind "$0" /tmp && cd /tmp && exec /proc/self/fd/3 "$@"'
    command = ["unshare", "--mount", "sh", "-c", inside, fuse.point, *steps.split()]
    return spawn(*command, cwd=cbpfprof.folder)


def stored(cbpfprof, store):
    result = cbpfprof.run("query", "--store", store, "--from", "-1h", "-o", "stored.pb.gz")
    assert result.returncode == 0, result.stderr
    return Profile(cbpfprof.folder / "stored.pb.gz").samples


def wait_for_intervals(agent, count):
    """It asks for /healthz all along."""
    wanted = agent.metrics()["intervals_total"] + count
    wait_until(lambda: agent.fetch("/healthz") and agent.metrics()["intervals_total"] >= wanted)


@pytest.mark.parametrize("hangs", ["before it is met", "after it is met"])
def test_a_hung_mount_costs_only_its_own_process(cbpfprof, workload, spawn, fuse, tmp_path, hangs):
    victim = spawn(fuse.add(workload("spin")), 60000).at_gate()
    flags = [*AGENT, "--store", tmp_path / "store"]
    if hangs == "before it is met":
        fuse.answer_after(FOR_EVER)

    with Agent(tmp_path, *flags) as agent:
        victim.release()
        wait_for_intervals(agent, 1)
        fuse.answer_after(FOR_EVER)
        bystander = run_bystander(spawn, workload)
        wait_for_intervals(agent, 1)
        agent.stop()
    with Agent(tmp_path, *flags) as successor:
        successor.stop()

    samples = stored(cbpfprof, tmp_path / "store")
    assert_whole_and_named(samples.where(pid=bystander))
    assert samples.where(pid=victim.pid).total > 100
    assert not samples.under("[lost]")


def test_a_recording_ends_beside_a_mount_that_hangs_midway(cbpfprof, workload, spawn, fuse):
    victim = spawn(fuse.add(workload("spin")), 60000).at_gate()

    with cbpfprof.recording("-a") as run:
        victim.release()
        bystander = run_bystander(spawn, workload)
        fuse.answer_after(FOR_EVER)

    assert_whole_and_named(run.samples.where(pid=bystander))
    assert run.samples.where(pid=victim.pid).total > 60
    assert "spin: its file system does not answer" in run.stderr


def test_a_slow_mount_costs_no_names(cbpfprof, workload, spawn, fuse):
    process = spawn(fuse.add(workload("spin")), 600).at_gate()
    fuse.answer_after(50)

    with cbpfprof.recording("-a") as run:
        process.finish()

    assert_whole_and_named(run.samples.where(pid=process.pid), "hot")


def test_a_hung_debug_folder_costs_no_symbols(cbpfprof, workload, spawn, fuse):
    program = shutil.copy(workload("spin", "-static"), cbpfprof.folder)
    subprocess.run(["strip", "--strip-debug", program], check=True)

    with cbpfprof.recording(
        "-p", (process := spawn(program, 300).at_gate()).pid, "--debug-dir", fuse.point
    ) as run:
        fuse.answer_after(FOR_EVER)
        process.finish()

    assert run.samples.under("hot", "main").total > 100


@pytest.mark.parametrize("form", ["map", "dump"])
def test_a_jit_file_on_fuse_gives_names_until_it_hangs(cbpfprof, workload, spawn, fuse, form):
    steps = f"{form} load 0 first run 0 300 pause gate run 0 60000"

    with cbpfprof.recording("-a") as run:
        jit = jit_on(fuse, cbpfprof, workload, spawn, steps)
        jit.at_gate()
        fuse.answer_after(FOR_EVER)
        jit.release()
        bystander = run_bystander(spawn, workload)

    assert_whole_and_named(run.samples.where(pid=bystander))
    assert run.samples.where(pid=jit.pid).under("first", "run").total > 100


@pytest.mark.parametrize("form", ["map", "dump"])
def test_a_jit_file_that_was_slow_to_read_still_gives_names(cbpfprof, workload, spawn, fuse, form):
    jit = jit_on(
        fuse, cbpfprof, workload, spawn, f"{form} load 0 first gate run 0 400 gate"
    ).at_gate()
    fuse.answer_after(50)

    with cbpfprof.recording("-a") as run:
        jit.release()
        jit.at_gate()
        fuse.answer_after(0)
        run_bystander(spawn, workload)

    assert run.samples.where(pid=jit.pid).under("first", "run").total > 100
    assert "gone before" not in run.stderr


def test_source_maps_on_a_hung_mount_cost_no_other_map(cbpfprof, tool, spawn, fuse, tmp_path):
    """The victim has more scripts than are read at once."""
    good = tmp_path / "good.map"
    good.write_text('{"version":3,"sources":["a.ts"],"names":["original"],"mappings":"UAAUA"}')
    command = [tool("node"), SOURCES / "node/mapped.js"]
    victim = spawn(*command, fuse.point / "hung.map", 160, 5).at_gate()
    bystander = spawn(*command, good, 1, 300).at_gate()
    fuse.answer_after(FOR_EVER)

    with cbpfprof.recording("-p", f"{victim.pid},{bystander.pid}") as run:
        victim.release()
        victim.at_gate()
        time.sleep(2)  # for so long a script keeps its place
        bystander.release()
        bystander.at_gate()

    assert run.samples.where(pid=victim.pid).under("i").total > 100
    assert run.samples.where(pid=bystander.pid).under("original").total > 100
    assert "is not used: its file system does not answer" in run.stderr


def test_an_agent_that_starts_on_a_hung_store_can_be_ended(spawn, fuse):
    fuse.answer_after(FOR_EVER)
    agent = spawn(PROGRAM, "agent", "--store", fuse.point / "store", stderr=subprocess.STDOUT)
    wait_until(Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text)

    agent.terminate()

    assert "its disk does not answer" in agent.read_line()
    assert agent.wait(60) == 1


def test_files_on_fuse_leave_others_free_to_pass_descriptors(cbpfprof, workload, spawn, fuse):
    """The kernel counts descriptors in flight by user, against the sender's limit on open files."""
    program = fuse.add(workload("spin"))
    for number in range(40):
        shutil.copy(fuse.folder / program.name, fuse.folder / str(number))
    pids = [str(spawn(fuse.point / str(number), 1).at_gate().pid) for number in range(40)]
    script = "import socket as s; a, b = s.socketpair(); s.send_fds(a, [b'x'], [0])"
    powerless = ["prlimit", "--nofile=20", "setpriv", "--bounding-set=-all"]

    with cbpfprof.recording("-p", ",".join(pids)):
        subprocess.run([*powerless, sys.executable, "-c", script], check=True)


def test_a_hung_store_holds_up_nothing_and_catches_up(cbpfprof, workload, spawn, fuse, tmp_path):
    with Agent(tmp_path, *AGENT, "--store", fuse.point / "store") as agent:
        fuse.answer_after(FOR_EVER)
        bystander = run_bystander(spawn, workload)
        wait_for_intervals(agent, 2)
        written = agent.metrics()["store_intervals_written_total"]
        fuse.answer_after(0)
        wait_until(lambda: agent.metrics()["store_intervals_written_total"] >= written + 2)
        fuse.answer_after(FOR_EVER)
        wait_for_intervals(agent, 1)
        agent.stop()

        assert "its disk does not answer; intervals that were never stored" in agent.log
    fuse.answer_after(0)
    with Agent(tmp_path, *AGENT, "--store", fuse.point / "store") as successor:
        successor.stop()
    assert_whole_and_named(stored(cbpfprof, fuse.folder / "store").where(pid=bystander))


def test_a_page_that_never_arrives_costs_only_a_name(cbpfprof, workload, spawn):
    python = spawn(sys.executable, SOURCES / "unserved.py")
    if python.read_line() != "ready":
        pytest.skip("this kernel has no userfaultfd")

    with cbpfprof.recording("-a") as run:
        bystander = run_bystander(spawn, workload)

    assert_whole_and_named(run.samples.where(pid=bystander))
    assert run.samples.where(pid=python.pid).under("[unknown]", "<module>").total > 20


def test_a_full_stderr_holds_up_nothing_and_loses_no_line(tmp_path):
    reader, writer = os.pipe()
    size = fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with open(reader, "rb", buffering=0) as log, open(writer, "wb", buffering=0) as filler:
        agent = Child(PROGRAM, "agent", *AGENT, stderr=writer, cwd=tmp_path)
        try:
            lines = iter(log.readline, b"")
            url = next(line for line in lines if b"listening on" in line).decode()
            url = re.findall(r"http://\S+", url)[0]
            next(line for line in lines if b"started" in line)
            filler.write(b"\n" * size)
            for count in (1, 2):
                agent.send_signal(signal.SIGHUP)
                wanted = b"cbpfprof_reloads_total %d" % count
                wait_until(lambda w=wanted: w in DIRECT.open(url + "/metrics", timeout=60).read())
            for _ in (1, 2):
                next(line for line in lines if b"reloaded" in line)
            filler.write(b"\n" * size)
            agent.terminate()
            assert agent.wait(60 * SLOWNESS) == 0
        finally:
            agent.stop()


def bind(folder, point):
    point.mkdir()
    subprocess.run(["mount", "--bind", folder, point], check=True)
    return point


def wait_for_umount(point):
    wait_until(lambda: not subprocess.run(["umount", point], capture_output=True).returncode)


def test_a_file_of_two_bind_mounts_keeps_only_the_one_in_use(cbpfprof, workload, spawn, tmp_path):
    folder = workload("spin").parent
    first, second = bind(folder, tmp_path / "first"), bind(folder, tmp_path / "second")

    with cbpfprof.recording("-a") as run:
        early = spawn(first / "spin", 400).at_gate()
        late = spawn(second / "spin", 60000).at_gate()
        early.release()
        wait_until(lambda: str(first) in open_files(run))
        late.release()
        early.finish()
        wait_for_umount(first)
        wait_until(lambda: int(Path(f"/proc/{late.pid}/schedstat").read_text().split()[0]) > 4e8)
        late.stop()
        wait_for_umount(second)

    for process in (early, late):
        assert run.samples.where(pid=process.pid).share("hot", "main", "_start") > 0.9


def open_files(run):
    listing = ["ls", "-l", f"/proc/{run.process.pid}/fd"]
    return subprocess.run(listing, capture_output=True, text=True).stdout


def test_a_library_that_was_unloaded_lets_its_mount_go(cbpfprof, workload, spawn, tmp_path):
    library = workload("plugin", "-shared", "-fPIC", "-DHOT=lib_a")
    point = bind(library.parent, tmp_path / "plugins")
    script = (
        "import _ctypes, ctypes, sys; library = ctypes.CDLL(sys.argv[1]); library.plugin_run(300);"
        "_ctypes.dlclose(library._handle); print('ready', flush=True); input()"
    )

    with cbpfprof.recording("-a") as run:
        host = spawn(sys.executable, "-c", script, point / library.name).at_gate()
        wait_for_umount(point)

    assert run.samples.where(pid=host.pid).under("lib_a", "plugin_run").total > 100
