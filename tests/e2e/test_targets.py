"""Each target flag samples what it names, and nothing beside it."""

import os
import shutil
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("privileged")


@pytest.fixture
def bystander(workload, spawn):
    """Is busy during the whole test."""
    process = spawn(workload("spin", "-DHOT=bystander"), 600000).at_gate()
    process.release()
    return process


@pytest.fixture
def cgroup():
    """A new cgroup v2 folder, with a child named inner."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        pytest.skip("no writable cgroup v2 file system")
    folder = roots[0] / f"cbpfprof-test-{os.urandom(6).hex()}"
    (folder / "inner").mkdir(parents=True)
    yield folder
    (folder / "inner").rmdir()
    folder.rmdir()


@pytest.mark.parametrize("flags", [[], ["-a"]], ids=["default", "-a"])
def test_everything_is_sampled(cbpfprof, bystander, workload, spawn, flags):
    other = spawn(workload("spin"), 600000).at_gate()
    other.release()
    run = cbpfprof.record(*flags, "--duration", "0.5")

    assert run.samples.under("bystander").label_values("pid") == {bystander.pid}
    assert run.samples.under("hot").label_values("pid") == {other.pid}
    assert run.stats["cpus"] == os.sysconf("SC_NPROCESSORS_ONLN")
    assert run.profile.duration_ns >= 0.49e9


def test_a_command_is_sampled_with_its_descendants_only(cbpfprof, bystander, workload):
    run = cbpfprof.record("--", "sh", "-c", '"$0" 100; true', workload("forks"))

    assert min(run.samples.under(name).total for name in ("in_child", "in_grandchild")) > 50
    assert bystander.pid not in run.samples.label_values("pid")


def test_a_list_of_pids_takes_future_children_too(cbpfprof, bystander, workload, spawn):
    parent = spawn(workload("forks"), 100).at_gate()
    other = spawn(workload("spin"), 100).at_gate()
    with cbpfprof.recording("-p", f"{parent.pid},{other.pid}") as run:
        parent.finish()
        other.finish()

    assert min(run.samples.under(name).total for name in ("in_child", "in_grandchild", "hot")) > 50
    assert bystander.pid not in run.samples.label_values("pid")


def test_a_pid_takes_all_its_threads(cbpfprof, workload, spawn):
    target = spawn(workload("threads"), 100, "one", "two")
    tids = set(map(int, target.read_line().split()))
    with cbpfprof.recording("-p", target.at_gate().pid) as run:
        target.finish()

    assert run.samples.under("thread_work").label_values("tid") == tids


def test_a_stranger_that_inherits_a_targets_pid_is_not_sampled(cbpfprof, workload, spawn):
    launch, stranger = workload("launch"), workload("spin", "-DHOT=stranger")
    target = spawn(workload("spin"), 100).at_gate()
    # PID 1 sleeps. It keeps the run going after the target has ended.
    with cbpfprof.recording("-p", f"{target.pid},1") as run:
        target.finish()
        spawn(launch, 1, target.pid, stranger, 100).finish()

    assert run.samples.under("hot").total > 50
    assert run.samples.under("stranger").total == 0


def test_tids_pick_threads(cbpfprof, workload, spawn):
    target = spawn(workload("threads"), 100, "one", "two", "three")
    one, _, three = target.read_line().split()
    target.at_gate()
    with cbpfprof.recording("-t", f"{one},{three}") as run:
        target.finish()

    working = run.samples.under("thread_work")
    assert working.label_values("thread_comm") == {"one", "three"}
    assert working.total > 100


def test_comm_picks_old_and_new_processes_by_name(cbpfprof, bystander, workload, spawn, tmp_path):
    old = spawn(shutil.copy(workload("spin"), tmp_path / "web-1"), 100).at_gate()
    threaded = shutil.copy(workload("threads"), tmp_path / "web-22")
    near_miss = shutil.copy(workload("spin"), tmp_path / "web-x")
    with cbpfprof.recording("-a", "--comm", "^web-[0-9]+$") as run:
        old.finish()
        spawn(threaded, 100, "worker").finish()
        spawn(near_miss, 100).finish()

    assert run.samples.label_values("comm") == {"web-1", "web-22"}
    assert run.samples.under("hot").total > 50
    assert run.samples.under("thread_work").total > 50


def test_a_cgroup_is_sampled_with_its_subtree(cbpfprof, cgroup, bystander, workload, spawn):
    targets = [spawn(workload("spin"), 100).at_gate() for _ in range(2)]
    (cgroup / "cgroup.procs").write_text(str(targets[0].pid))
    (cgroup / "inner/cgroup.procs").write_text(str(targets[1].pid))
    with cbpfprof.recording("-a", "--cgroup", cgroup) as run:
        for target in targets:
            target.finish()

    assert run.samples.label_values("pid") == {target.pid for target in targets}
    assert run.samples.under("hot").total > 100


def test_a_cpu_list_leaves_other_cpus_out(cbpfprof, workload, spawn):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    left, taken = (spawn("taskset", "-c", cpu, workload("spin"), 100).at_gate() for cpu in cpus)
    with cbpfprof.recording("-a", "-C", cpus[1]) as run:
        left.finish()
        taken.finish()

    assert run.samples.under("hot").label_values("pid") == {taken.pid}
    assert run.stats["cpus"] == 1


def idle_ticks():
    return int(Path("/proc/stat").read_text().split()[4])


def test_idle_time_is_sampled_only_on_request(cbpfprof):
    def idle_samples(*flags):
        with cbpfprof.recording("-a", *flags) as run:
            before = idle_ticks()
            time.sleep(0.5)
            idled = idle_ticks() - before
        if idled < 10:
            pytest.skip("the machine has no idle time")
        return run.samples.where(lambda s: str(s.labels.get("comm")).startswith("swapper"))

    assert idle_samples().total == 0
    assert idle_samples("--idle").where(lambda s: s.frames[0].in_kernel).total > 0
