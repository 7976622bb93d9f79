"""Every sample keeps the names of the process and the file that it was taken in.

At 997 Hz a millisecond of CPU time is one sample. A bound of half of that tells "named" from
"not named" on any machine; test_accuracy.py checks the counts themselves.
"""

import os
import re
import shutil
import subprocess

import pytest

from harness.isolation import UNSHARE
from harness.stacks import whole_share

pytestmark = pytest.mark.usefixtures("privileged")


@pytest.fixture
def builds(workload):
    """Two programs with the same addresses and different names for them."""
    return [workload("spin", "-no-pie", f"-DHOT={name}") for name in ("hot_a", "hot_b")]


def test_a_process_that_ran_before_the_profiler_has_names_and_labels(cbpfprof, workload, spawn):
    program = workload("spin")
    target = spawn(program, 200).at_gate()
    with cbpfprof.recording("-a") as run:
        target.finish()

    hot = run.samples.under("hot", "main", "_start")
    assert hot.where(pid=target.pid, tid=target.pid, comm="spin", thread_comm="spin").total > 100
    notes = subprocess.check_output(["readelf", "-n", program], text=True)
    files = {(f.mapping.path, f.mapping.build_id) for s in hot for f in s.frames if f.name == "hot"}
    assert files == {(str(program), re.findall(r"Build ID: (\w+)", notes)[0])}


def test_older_processes_that_end_soon_after_their_first_sample_have_names(
    cbpfprof, workload, spawn
):
    targets = [spawn(workload("spin"), 20).at_gate() for _ in range(20)]
    with cbpfprof.recording("-a") as run:
        for target in targets:
            target.finish()

    assert len(run.samples.under("hot", "main", "_start").label_values("pid")) >= 18


@pytest.mark.parametrize("started", ["before", "during"])
@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_running_binary_keeps_its_names_when_its_path_changes(
    cbpfprof, builds, spawn, tmp_path, change, started
):
    def start_and_change():
        path = shutil.copy(builds[0], tmp_path / "app")
        target = spawn(path, 200).at_gate()
        if change == "deleted":
            os.unlink(path)
        else:
            os.replace(shutil.copy(builds[1], tmp_path / "new"), path)
        return target

    early = start_and_change() if started == "before" else None
    with cbpfprof.recording("-a") as run:
        (early or start_and_change()).finish()

    assert run.samples.under("hot_a", "main", "_start").total > 100
    assert run.samples.under("hot_b").total == 0


def test_a_binary_overwritten_in_place_gives_each_run_its_own_names(
    cbpfprof, builds, spawn, tmp_path
):
    path = shutil.copy(builds[0], tmp_path / "app")
    inode = path.stat().st_ino
    with cbpfprof.recording("-a") as run:
        first = spawn(path, 200)
        first.finish()
        path.write_bytes(builds[1].read_bytes())
        second = spawn(path, 200)
        second.finish()

    assert path.stat().st_ino == inode
    assert run.samples.under("hot_a").label_values("pid") == {first.pid}
    assert run.samples.under("hot_b").label_values("pid") == {second.pid}
    assert min(run.samples.under(name).total for name in ("hot_a", "hot_b")) > 100


def test_thousands_of_short_processes_are_counted_and_named(cbpfprof, workload):
    launch = f"{workload('launch')} 1000 0 {workload('spin')} 10 | tail -n 1"
    run = cbpfprof.record("--", "sh", "-c", f"{launch} & {launch}; wait")

    cpu_us = sum(map(int, run.stdout.split()))
    spinners = run.samples.where(comm="spin")
    assert spinners.total == pytest.approx(997 * cpu_us / 1e6, rel=0.1)
    assert spinners.under("hot", "main", "_start").total > 0.9 * 2000 * 10
    assert whole_share(spinners) >= 0.95
    assert len(spinners.under("hot", "main", "_start").label_values("pid")) > 1950


def test_short_lived_binaries_that_are_deleted_at_exit_keep_their_names(
    cbpfprof, workload, spawn, tmp_path
):
    program = workload("spin")
    with cbpfprof.recording("-a") as run:
        for index in range(30):
            path = shutil.copy(program, tmp_path / f"brief{index}")
            spawn(path, 30).finish()
            path.unlink()

    named = run.samples.under("hot", "main", "_start").label_values("comm")
    assert named == {f"brief{index}" for index in range(30)}


def test_a_reused_pid_is_two_processes(cbpfprof, workload, builds, spawn, tmp_path):
    launch, pid = workload("launch"), 30000
    programs = [shutil.copy(builds[0], tmp_path / "one"), shutil.copy(builds[1], tmp_path / "two")]
    with cbpfprof.recording("-a") as run:
        for program in programs * 2:
            spawn(launch, 1, pid, program, 100).finish()

    for name, comm in {"hot_a": "one", "hot_b": "two"}.items():
        samples = run.samples.under(name)
        assert samples.total == samples.where(pid=pid, comm=comm).total > 100
        assert whole_share(samples) > 0.99


def test_exec_at_the_same_addresses_crosses_no_names(cbpfprof, builds, tmp_path):
    one, two = shutil.copy(builds[0], tmp_path / "one"), shutil.copy(builds[1], tmp_path / "two")
    run = cbpfprof.record("--", *[one, 20, two, 20] * 10)

    for name, comm in {"hot_a": "one", "hot_b": "two"}.items():
        samples = run.samples.under(name)
        assert samples.total == samples.where(comm=comm).total > 100
        assert whole_share(samples) > 0.99
    assert len(run.samples.label_values("pid")) == 1


def test_children_that_never_exec_have_their_parents_names(cbpfprof, workload):
    run = cbpfprof.record("--", workload("forks"), 200)

    child, grandchild = (
        run.samples.under(name, "main", "_start") for name in ("in_child", "in_grandchild")
    )
    assert min(child.total, grandchild.total) > 100
    assert len(child.label_values("pid") | grandchild.label_values("pid")) == 2


@pytest.mark.parametrize(("rounds", "ms"), [(1, 300), (150, 2)], ids=["once", "alternating"])
def test_libraries_at_the_same_address_keep_their_own_names(cbpfprof, workload, rounds, ms):
    libraries = [workload("plugin", "-shared", "-fPIC", f"-DHOT={n}") for n in ("lib_a", "lib_b")]
    run = cbpfprof.record("--", workload("plugin_host"), rounds, ms, *libraries)

    assert int(run.stdout) == rounds, "the libraries did not share an address"
    assert run.samples.under("first_phase", "lib_b").total == 0
    assert run.samples.under("second_phase", "lib_a").total == 0
    for phase, name in {"first_phase": "lib_a", "second_phase": "lib_b"}.items():
        in_user_code = run.samples.under(phase).where(lambda s: not s.frames[0].in_kernel)
        assert in_user_code.total > 150
        assert in_user_code.share(name, "main", "_start") > 0.9


@pytest.mark.parametrize("started", ["before", "during"])
def test_a_container_with_another_file_at_the_same_path_has_its_own_names(
    cbpfprof, builds, spawn, tmp_path, started
):
    path = shutil.copy(builds[0], tmp_path / "app")
    script = 'mount -t tmpfs none "${1%/*}" && cp "$2" "$1" && exec "$1" 200'

    def start():
        container = spawn(*UNSHARE, "sh", "-c", script, "sh", path, builds[1]).at_gate()
        inner_pid = subprocess.check_output(["pgrep", "-P", str(container.pid)])
        return container, int(inner_pid)

    early = start() if started == "before" else None
    with cbpfprof.recording("-a") as run:
        container, pid = early or start()
        container.finish()

    assert run.samples.under("hot_b", "main", "_start").where(pid=pid, tid=pid).total > 100
    assert run.samples.under("hot_a").total == 0


def test_a_profiler_in_a_pid_namespace_sees_only_that_namespace(cbpfprof, workload, spawn):
    outsider = spawn(workload("spin", "-DHOT=outside"), 60000).at_gate()
    outsider.release()
    script = 'echo $$; exec "$0" 300 >/dev/null'

    run = cbpfprof.record("-a", "--", "sh", "-c", script, workload("spin"), prefix=UNSHARE)

    assert run.samples.under("hot").where(pid=int(run.stdout)).total > 150
    assert run.samples.under("outside").total == 0
    assert max(run.samples.label_values("pid")) < 20


def test_awkward_thread_names_stay_text(cbpfprof, workload):
    names = ["two words", "semi;colon", "new\nline", "<script>", "a" * 14 + "é"]
    run = cbpfprof.record("--", workload("threads"), 60, *names)

    working = run.samples.under("thread_work")
    assert whole_share(working) == 1
    assert working.label_values("comm") == {"threads"}
    assert working.label_values("tid") == set(map(int, run.stdout.split("\n")[0].split()))
    seen = working.label_values("thread_comm")
    assert len(seen) == len(names)
    assert {"two words", "semi;colon", "<script>"} <= seen
    assert any(re.fullmatch("new.+line", name, re.DOTALL) for name in seen)
    assert any(name.startswith("a" * 14) for name in seen)


@pytest.mark.parametrize("name", ["a b 12", "a;b", "a\nb", "a\x1b[2Jb", "a" * 14 + "é"])
def test_an_awkward_process_name_is_one_frame_of_a_folded_line(cbpfprof, workload, tmp_path, name):
    run = cbpfprof.record("--", shutil.copy(workload("spin"), tmp_path / name), 60)

    sample = run.samples.where(lambda s: s.names[:2] == ["hot", "main"])[0]
    lines = [line for line in run.folded if re.search(r";main;hot \d+$", line)]
    assert {line.count(";") for line in lines} == {len(sample.frames)}
    assert all(line.startswith("a") for line in lines)
    assert "\x1b" not in run.stderr
