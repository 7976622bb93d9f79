"""Labels and targets on a host with only cgroup v1 (legacy), and with v2 beside it (hybrid)."""

import subprocess
from pathlib import Path

import pytest

from harness.cgroups import new_container_id

from .common import KERNEL, findings

TREE = Path("/sys/fs/cgroup")
# From 6.12, Debian builds the memory controller for v2 only.
CONTROLLERS = ("pids", "memory", "cpu") if KERNEL < (6, 12) else ("pids", "cpu")


def mount(name, kind, options):
    (TREE / name).mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", kind, "-o", options, kind, TREE / name], check=True)


@pytest.fixture(scope="module", autouse=True)
def _legacy():
    mount("", "tmpfs", "mode=755")
    for controller in CONTROLLERS:
        mount(controller, "cgroup", controller)
    yield
    subprocess.run(["umount", "--recursive", TREE], check=True)


@pytest.fixture
def hybrid():
    mount("unified", "cgroup2", "rw")
    yield
    subprocess.run(["umount", TREE / "unified"], check=True)


@pytest.fixture
def start(workload, spawn):
    """start("pids/a", "cpu/b") is a process in those cgroups, at its gate."""

    def run(*paths):
        target = spawn(workload("spin"), 100).at_gate()
        for path in paths:
            (TREE / path).mkdir(parents=True, exist_ok=True)
            (TREE / path / "cgroup.procs").write_text(str(target.pid))
        return target

    return run


def places(cbpfprof, targets, *flags):
    """For each target, the labels of its samples."""
    with cbpfprof.recording(*flags) as run:
        for target in targets:
            target.finish()
    keys = ("cgroup", "systemd_unit", "container_id")
    hot = run.samples.under("hot")
    return [{tuple(map(s.labels.get, keys)) for s in hot.where(pid=t.pid)} for t in targets]


def test_the_first_controller_outside_its_root_gives_the_labels(cbpfprof, start):
    container = new_container_id()
    targets = [
        start("pids/system.slice/web.service", *(f"{c}/other" for c in CONTROLLERS[1:])),
        start("cpu/third", f"{CONTROLLERS[1]}/docker/{container}"),
        start("cpu/third"),
        start(),
    ]
    assert places(cbpfprof, targets, "-a") == [
        {("/system.slice/web.service", "web.service", None)},
        {(f"/docker/{container}", None, container)},
        {("/third", None, None)},
        {(None, None, None)},
    ]


def test_a_v1_container_can_be_the_target(cbpfprof, start):
    ours, other = new_container_id(), new_container_id()
    targets = [start(f"pids/docker/{ours}"), start(f"pids/docker/{other}"), start()]
    found = places(cbpfprof, targets, "--container", ours[:12])
    assert found == [{(f"/docker/{ours}", None, ours)}, set(), set()]


def test_a_v1_folder_as_the_target_is_refused_with_the_alternative(cbpfprof):
    result = cbpfprof.run("--cgroup", TREE / "pids", "-d", "0.1")
    assert result.returncode == 1
    assert "cgroup v1" in result.stderr and "--container" in result.stderr
    doctor = cbpfprof.run("doctor", prefix=["env", "PATH=/none"])
    assert "--cgroup is off" in findings(doctor.stdout, "warn")["cgroups"]


def test_on_a_hybrid_host_v2_gives_the_label_and_the_target(hybrid, cbpfprof, start):
    targets = [start("unified/a.slice/b.service", "pids/other"), start("pids/a.slice/b.service")]
    found = places(cbpfprof, targets, "--cgroup", "a.slice")
    assert found == [{("/a.slice/b.service", "b.service", None)}, set()]
