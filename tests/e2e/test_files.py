"""Code keeps its names when its file is hard to find or to tell from another.

At 997 Hz a millisecond of CPU time is one sample; the bounds are half of that.
"""

import os
import shutil
import signal
import subprocess

import pytest

from harness.processes import SLOWNESS

pytestmark = pytest.mark.usefixtures("privileged")


def need(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"{command[0]} does not work here: {result.stderr.strip()}")


@pytest.fixture
def mount(tmp_path):
    """mount(name, type, options...) is a new mount in the run's own mount namespace."""
    points = []

    def add(name, kind, *options):
        point = tmp_path / name
        point.mkdir()
        need("mount", "-t", kind, *options, "none", point)
        points.append(point)
        return point

    yield add
    for point in reversed(points):
        subprocess.run(["umount", "--lazy", point], check=True)


@pytest.mark.parametrize("started", ["before", "during"])
def test_overlay_layers_with_equal_inode_numbers_keep_their_own_names(
    cbpfprof, workload, spawn, mount, started
):
    layers = {name: mount(name, "tmpfs") for name in ("hot_a", "hot_b")}
    for name, layer in layers.items():
        shutil.copy(workload("spin", "-no-pie", f"-DHOT={name}"), layer / name)
    merged = mount("merged", "overlay", "-o", "lowerdir=" + ":".join(map(str, layers.values())))
    if len({(merged / name).stat().st_ino for name in layers}) > 1:
        pytest.skip("this kernel gives the two layers' files different inode numbers")

    def start():
        return [spawn(merged / name, 100).at_gate() for name in layers]

    early = start() if started == "before" else None
    with cbpfprof.recording("-a") as run:
        for target in early or start():
            target.finish()

    for name in layers:
        samples = run.samples.under(name)
        assert samples.total == samples.where(comm=name).total > 50


def test_children_of_a_deleted_server_that_end_unseen_have_its_names(
    cbpfprof, workload, spawn, tmp_path
):
    path = shutil.copy(workload("lifecycle"), tmp_path / "server")
    server = spawn(path, "pool", 5).at_gate()
    os.unlink(path)
    with cbpfprof.recording("-p", server.pid) as run:
        run.process.send_signal(signal.SIGSTOP)
        server.release()
        server.at_gate()
        run.process.send_signal(signal.SIGCONT)

    own = run.samples.under("own_work")
    whole = own.under("main").total
    # An emulator's slow forks fill the ring of a stopped profiler with their stack copies.
    excused = run.stats["truncated"]["copy_budget"] if SLOWNESS > 1 else 0
    assert own.total > 50 and whole and whole + excused > 50


def test_a_library_loaded_after_the_leader_exited_is_found_in_its_mount_namespace(
    cbpfprof, workload, spawn, tmp_path
):
    (tmp_path / "private").mkdir()
    script = 'mount -t tmpfs none "$1" && cp "$2" "$1/lib" && exec "$3" orphan 150 "$1/lib"'
    arguments = tmp_path / "private", workload("plugin", "-shared", "-fPIC"), workload("lifecycle")
    with cbpfprof.recording("-a") as run:
        target = spawn("unshare", "--mount", "sh", "-c", script, "sh", *arguments).at_gate()
        target.release()
        target.at_gate()

    assert run.samples.under("plugin_hot").where(pid=target.pid).total > 75


def test_code_moved_by_mremap_keeps_its_name(cbpfprof, workload, spawn):
    program = workload("lifecycle")
    with cbpfprof.recording("-a") as run:
        target = spawn(program, "mremap", 150).at_gate()
        target.release()
        target.at_gate()

    assert run.samples.under("moved").where(pid=target.pid).total > 75


def test_a_thread_that_execs_is_named_before_and_after(cbpfprof, workload):
    run = cbpfprof.record("--", workload("lifecycle"), "thread-exec", 100, workload("spin"))

    before, after = run.samples.under("own_work"), run.samples.under("hot", "main")
    (pid,) = run.samples.label_values("pid")
    assert before.total == before.where(comm="lifecycle").total > 50
    assert pid not in before.label_values("tid")
    assert after.total == after.where(comm="spin", tid=pid).total > 50


def test_a_program_that_is_only_in_memory_has_names(cbpfprof, workload):
    run = cbpfprof.record("--", workload("lifecycle"), "memfd", 200, workload("spin"))

    assert run.samples.under("hot", "main").total > 100


def test_a_profiler_in_a_time_namespace_dates_samples_and_mappings_alike(cbpfprof, workload):
    for offset_s in (100000, -5):
        shifted = ["unshare", "--time", "--fork", f"--monotonic={offset_s}"]
        need(*shifted, "true")
        one, two = (workload("spin", "-no-pie", f"-DHOT={name}") for name in ("hot_a", "hot_b"))
        run = cbpfprof.record("--", one, 100, two, 100, prefix=shifted)

        assert min(run.samples.under(name).total for name in ("hot_a", "hot_b")) > 50
