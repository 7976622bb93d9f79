"""The labels that come from a sample's cgroup, and --container."""

import os
from pathlib import Path

import pytest

from harness.cgroups import new_container_id, own_cgroups


@pytest.fixture
def cgroups():
    """Comes before `spawn` in a test's arguments, so that it outlasts the processes."""
    with own_cgroups() as made:
        yield made


def places(samples):
    keys = ("cgroup", "systemd_unit", "container_id")
    return {tuple(sample.labels.get(key) for key in keys) for sample in samples}


@pytest.mark.parametrize("unwind", ["auto", "fp"])
def test_each_process_has_the_labels_that_apply(cgroups, cbpfprof, workload, spawn, unwind):
    docker, podman = new_container_id(), new_container_id()
    expected = {
        "plain": (None, None),
        "system.slice/web.service/workers": ("web.service", None),
        f"docker/{docker}": (None, docker),
        f"machine.slice/libpod-{podman}.scope/container": (f"libpod-{podman}.scope", podman),
    }
    targets = {p: spawn(*cgroups.prefix(p), workload("spin"), 50).at_gate() for p in expected}
    with cbpfprof.recording("-a", "--unwind", unwind) as run:
        for target in targets.values():
            target.finish()

    for path, target in targets.items():
        assert places(run.samples.where(pid=target.pid)) == {(cgroups.label(path), *expected[path])}


def test_outside_the_v2_tree_a_v1_controller_or_nothing_gives_the_label(cbpfprof, workload):
    paths = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    if os.readlink("/proc/self/ns/cgroup") != "cgroup:[4026531835]":
        pytest.skip("in a cgroup namespace, /proc does not have the true path")
    below_root = [paths[c] for c in ("", "pids", "memory", "cpu") if paths.get(c, "/") != "/"]
    run = cbpfprof.record("--", workload("spin"), 50)

    assert {sample.labels.get("cgroup") for sample in run.samples} == {[*below_root, None][0]}


def test_paths_are_whole_in_a_cgroup_namespace(cgroups, cbpfprof, workload, spawn):
    container = new_container_id()
    path = f"kubepods/burstable/other/{container}"
    target = spawn(*cgroups.prefix(path), workload("spin"), 600000).at_gate()
    target.release()
    inside = [*cgroups.prefix("kubepods/burstable/agent/own"), "unshare", "--cgroup"]
    run = cbpfprof.record("--container", container, "-d", "0.3", prefix=inside)

    assert places(run.samples) == {(cgroups.label(path), None, container)}


def test_containers_that_came_and_went_keep_their_labels(cgroups, cbpfprof, workload, spawn):
    program, expected = workload("spin"), {}
    with cbpfprof.recording("-a") as run:
        for container in (new_container_id() for _ in range(10)):
            target = spawn(*cgroups.prefix(container), program, 30)
            target.finish()
            (cgroups.top / container).rmdir()
            expected[target.pid] = container

    hot = run.samples.under("hot")
    assert {(s.labels["pid"], s.labels["container_id"]) for s in hot} == set(expected.items())


def test_a_process_that_moves_has_each_label_for_its_time(cgroups, cbpfprof, workload, spawn):
    first, second = workload("spin", "-DHOT=first"), workload("spin", "-DHOT=second")
    target = spawn(*cgroups.prefix("a.service"), first, 50, second, 50).at_gate()
    with cbpfprof.recording("-p", target.pid) as run:
        target.release()
        cgroups.move(target.at_gate().pid, "b.service")
        target.finish()

    assert run.samples.under("first").label_values("systemd_unit") == {"a.service"}
    assert run.samples.under("second").label_values("systemd_unit") == {"b.service"}


@pytest.mark.parametrize(
    ("names", "kept"), [(["d"] * 40, 32), (["n" * 255] * 10, 7)], ids=["deep", "long"]
)
def test_a_path_past_the_limits_keeps_its_end(cgroups, cbpfprof, workload, names, kept):
    run = cbpfprof.record("--", *cgroups.prefix("/".join(names)), workload("spin"), 50)

    assert run.samples.under("hot").label_values("cgroup") == {"/".join(["...", *names[:kept]])}


def test_a_name_that_is_not_utf8_becomes_text(cgroups, cbpfprof, workload):
    run = cbpfprof.record("--", *cgroups.prefix(os.fsdecode(b"a \xff")), workload("spin"), 50)

    assert run.samples.under("hot").label_values("cgroup") == {cgroups.label("a \ufffd")}


@pytest.mark.parametrize("form", ["{:.12}", "{}", "containerd://{}"])
def test_a_container_is_sampled_with_all_below_it(cgroups, cbpfprof, workload, spawn, form):
    ours, nested, other = (new_container_id() for _ in range(3))
    paths = [f"docker-{ours}.scope", f"docker-{ours}.scope/docker/{nested}", other]
    targets = [spawn(*cgroups.prefix(path), workload("spin"), 100).at_gate() for path in paths]
    targets.append(spawn(workload("spin"), 100).at_gate())
    with cbpfprof.recording("--container", form.format(ours)) as run:
        for target in targets:
            target.finish()

    assert run.samples.label_values("pid") == {target.pid for target in targets[:2]}
    assert run.samples.under("hot").total > 100


def test_a_container_that_is_unknown_or_ambiguous_is_refused(cgroups, cbpfprof, workload, spawn):
    start = new_container_id()[:12]
    for digit in "01":
        spawn(*cgroups.prefix(start + digit * 52), workload("spin"), 1).at_gate()

    for value, status, cause in [
        (start + "2", 1, "no such container"),
        (start, 1, "more than one ID starts so"),
        (start[:11], 2, "12 to 64"),
        ("my-web-container", 2, "not its name"),
    ]:
        result = cbpfprof.run("--container", value, "-d", "0.1")
        assert (result.returncode, cause in result.stderr) == (status, True), result.stderr
