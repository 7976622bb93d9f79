"""Sampling by plain perf events: on request, and where BPF cannot be had."""

import json
import platform
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from harness.cgroups import new_container_id, own_cgroups
from harness.host import has_own_perf_events, need_perf_events
from harness.pprof import Profile
from harness.processes import wait_until
from harness.profiler import PROGRAM, Profiler
from harness.programs import DISTRIBUTION_PROGRAMS
from harness.restrictions import HIDE_BTF, NOBODY, blocking, nobody_with
from harness.server_java import compile_java
from harness.stacks import MAIN, THREAD, TRUNCATED, misses, shape, whole_share
from harness.workloads import NO_FRAME_POINTERS, SOURCES

pytestmark = pytest.mark.usefixtures("privileged")

PERF = ("--backend", "perf")
HOT = ("hot", *MAIN)
UNSAMPLED = "[unsampled]"
KERNEL_OR_UNSAMPLED = "[kernel or unsampled]"
FALLBACK = "so this run uses --backend perf"
READS_ZEROS = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "status=none"]


@pytest.fixture
def spin(workload):
    return workload("spin", NO_FRAME_POINTERS)


@pytest.fixture
def users_copy():
    """The program, in a folder that any user can reach."""
    if not has_own_perf_events(NOBODY):
        pytest.skip("this kernel refuses perf events to ordinary users")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Profiler(Path(folder), Path(shutil.copy(PROGRAM, folder)))


@pytest.fixture
def cgroups():
    """Comes before `spawn` in a test's arguments, so that it outlasts the processes."""
    with own_cgroups() as made:
        yield made


def with_shape(samples, stack):
    return samples.where(lambda s: shape(s) == stack).total


def sampled(run):
    return run.samples.where(lambda s: s.names != [UNSAMPLED])


@pytest.mark.parametrize("prefix", [blocking("bpf"), HIDE_BTF], ids=["seccomp", "no BTF"])
def test_auto_falls_back_and_says_so_once(cbpfprof, spin, prefix):
    run = cbpfprof.record("--", spin, 200, prefix=prefix)

    assert run.stats["backend"] == "perf"
    assert (run.stderr.count(FALLBACK), run.stderr.count("cannot see")) == (1, 1)
    assert "the totals lack set-user-ID programs" in run.stderr and "at its exit" in run.stderr
    assert with_shape(run.samples, HOT) > 150


def test_auto_takes_bpf_where_it_can_and_hides_no_other_failure(cbpfprof, spin):
    run = cbpfprof.record("--", spin, 20)
    failed = cbpfprof.run("--cpu", 8000, "-d", "0.1")

    assert (run.stats["backend"], "perf" in run.stderr) == ("bpf", False)
    assert (failed.returncode, FALLBACK in failed.stderr) == (1, False)


@pytest.mark.parametrize(
    "flags", [["--off-cpu"], ["--wall"], ["-e", "page-faults"], ["--idle"]], ids=" ".join
)
def test_a_mode_that_needs_bpf_is_refused_before_the_command_runs(cbpfprof, tmp_path, flags):
    asked = cbpfprof.run(*PERF, *flags, "--", "touch", "ran")
    fell_back = cbpfprof.run(*flags, "--", "touch", "ran", prefix=blocking("bpf"))

    assert "needs BPF" in asked.stderr
    assert "seccomp" in fell_back.stderr and "only BPF records" in fell_back.stderr
    for result in (asked, fell_back):
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["sqlite3", "python3"])
def test_the_distributions_programs_have_whole_stacks(cbpfprof, tool, name):
    command = DISTRIBUTION_PROGRAMS[name]
    samples = sampled(cbpfprof.record(*PERF, "--", tool(command[0]), *command[1:]))

    assert whole_share(samples) >= 0.99, misses(samples)
    assert samples.where(lambda s: s.frames[0].in_kernel).total > 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the runtimes' walkers are x86-64's")
def test_v8_and_hotspot_have_their_frames_from_a_copy(cbpfprof, tool, tmp_path):
    node = cbpfprof.record(*PERF, "--", tool("node"), SOURCES / "node/chain.js", 0.6, 0)
    classes = compile_java(tmp_path, "Phase", "Chain")
    java = cbpfprof.record(*PERF, "--", tool("java"), "-cp", classes, "shop.Chain", 0.7)

    for run, thread, chain in [
        (node, "chain", ["weigh", "sort", "shop.inner", "outer", "run"]),
        (java, "measured", ["shop.Chain.leaf(long)", "shop.Chain.main(java.lang.String[])"]),
    ]:
        samples = run.samples.where(thread_comm=thread)
        chained = samples.where(lambda s, c=chain: [n for n in s.names if n in c] == c)
        assert chained.total >= 0.9 * samples.total > 100, samples


def test_children_have_their_parents_name_until_they_exec(cbpfprof, workload, spin):
    forks = workload("forks", NO_FRAME_POINTERS)
    run = cbpfprof.record(*PERF, "--", "sh", "-c", f"{forks} 100; {spin} 100")

    for leaf, comm in [("in_child", "forks"), ("in_grandchild", "forks"), ("hot", "spin")]:
        assert with_shape(run.samples.where(comm=comm), (leaf, *MAIN)) > 70


@pytest.mark.parametrize("flag", ["-p", "-t"])
def test_running_threads_are_sampled_once_each(cbpfprof, workload, spawn, flag):
    target = spawn(workload("threads", NO_FRAME_POINTERS), 200, "one", "two")
    first = target.read_line().split()[0]
    while target.read_line() != "ready":
        continue
    flags = ["-p", target.pid, "-t", first] if flag == "-p" else ["-t", f"{first},{first}"]
    to_its_end = f"echo >/proc/{target.pid}/fd/0; cat /proc/{target.pid}/fd/1"
    run = cbpfprof.record(*PERF, *flags, "--", "sh", "-c", to_its_end)

    working = run.samples.under("thread_work")
    names = {"one", "two"} if flag == "-p" else {"one"}
    assert working.label_values("thread_comm") == names
    assert working.label_values("comm") == {"threads"}
    for name in names:
        stack = ("thread_work", "thread_main", *THREAD)
        assert 150 < with_shape(working.where(thread_comm=name), stack) < 300


def test_the_whole_system_is_our_pid_namespace_and_comm_narrows_it(cbpfprof, spin, spawn, workload):
    outsider = spawn(workload("deep"), 3).at_gate()
    inside = ["unshare", "--pid", "--fork", "--mount-proc"]
    everything = cbpfprof.record(*PERF, "-a", "--", spin, 200, prefix=inside)
    named = cbpfprof.record(*PERF, "-a", "--comm", "^spin$", "--", spin, 200)
    outsider.stop()

    assert not everything.samples.where(comm="deep") and 0 not in everything.samples.label_values(
        "pid"
    )
    assert named.samples.label_values("comm") == {"spin"}
    assert "the totals lack" not in everything.stderr
    assert min(with_shape(run.samples, HOT) for run in (everything, named)) > 140


def test_a_thread_that_has_given_up_its_number_still_counts_for_its_process(cbpfprof, workload):
    run = cbpfprof.record(*PERF, "-a", "--", workload("storms"), "threads", 20000)

    numberless = run.samples.where(comm="storms").where(lambda s: not s.labels.get("tid"))
    assert numberless.under("do_exit").total == numberless.total > 0


@pytest.mark.parametrize("flag", ["--cgroup", "--container"])
def test_a_cgroup_is_sampled_with_its_subtree_and_labelled(cgroups, cbpfprof, spin, spawn, flag):
    container = new_container_id()
    paths = [container, f"{container}/inner", f"{container}-other"[1:]]
    targets = [spawn(*cgroups.prefix(path), spin, 100).at_gate() for path in paths]
    value = cgroups.make(container) if flag == "--cgroup" else container
    with cbpfprof.recording(*PERF, "-a", flag, value) as run:
        for target in targets:
            target.finish()

    places = {(s.labels["pid"], s.labels["cgroup"]) for s in run.samples}
    assert places == {(targets[i].pid, cgroups.label(paths[i])) for i in (0, 1)}


def test_a_cgroup_namespace_gives_no_outsider_and_hides_no_target(cgroups, cbpfprof, spin, spawn):
    targets = [spawn(*cgroups.prefix(path), spin, 600000).at_gate() for path in ("a/own", "a/b")]
    for target in targets:
        target.release()
    folder = cgroups.make("a/own")
    inside = [*cgroups.prefix("a/own"), "unshare", "--cgroup"]
    remounted = [*inside, "--mount", "sh", "-c", 'mount -t cgroup2 none "$0" && exec "$@"', folder]
    own = cbpfprof.record(*PERF, "--cgroup", folder, "-d", "0.3", prefix=remounted)
    beside = cbpfprof.run(*PERF, "--cgroup", cgroups.make("a/b"), "-d", "0.3", prefix=inside)

    assert own.samples.under("hot").label_values("pid") == {targets[0].pid}
    assert (beside.returncode, "cgroup namespace" in beside.stderr) == (1, True)


def test_a_stack_past_the_copy_is_marked(cbpfprof, workload, spawn):
    target = spawn(workload("deep", NO_FRAME_POINTERS), 1000).at_gate()
    run = cbpfprof.record(*PERF, "-F", 9999, "-p", target.pid, "-d", "0.05")

    assert {s.names[-1] for s in run.samples.under("descend")} == {TRUNCATED}
    assert run.stats["truncated"]["copy_short"] == run.samples.under("descend").total > 0


def test_tasks_shorter_than_a_period_keep_their_time(cbpfprof):
    script = "for i in $(seq 300); do /bin/true; done; times"
    run = cbpfprof.record(*PERF, "-F", 99, "--", "bash", "-c", script)

    used_s = sum(float(word[2:-1]) for word in run.stdout.split())
    assert run.samples.total / 99 == pytest.approx(used_s, rel=0.4, abs=0.03)
    assert run.samples.under(UNSAMPLED).total == run.stats["unsampled"] > run.samples.total / 3
    assert run.stderr.count(UNSAMPLED) == 1


@pytest.mark.parametrize("scope", ["tasks", "CPUs"])
def test_samples_that_a_full_ring_drops_are_counted(cbpfprof, spin, spawn, scope):
    target = spawn(spin, 500).at_gate()
    with cbpfprof.recording(*PERF, *(["-p", target.pid] if scope == "tasks" else ["-a"])) as run:
        run.process.send_signal(signal.SIGSTOP)
        target.finish()
        run.process.send_signal(signal.SIGCONT)
        time.sleep(0.05)

    assert run.samples.total > 400
    # An older kernel tells of a loss only along with a next sample, and an ended task has none.
    tells_at_once = tuple(map(int, platform.release().split(".")[:2])) >= (6, 0)
    assert run.stats["lost"]["ring_full"] + (0 if tells_at_once else run.stats["unsampled"]) > 100


@pytest.mark.parametrize("memlock", [8 << 20, 0])
def test_an_ordinary_user_profiles_a_command_and_keeps_its_kernel_time(users_copy, spin, memlock):
    script = f"{shutil.copy(spin, users_copy.folder)} 200; timeout 0.3 {' '.join(READS_ZEROS)}"
    flags = ["-F", 997, "-o", "out.pb.gz", "--stats", "stats", "--", "sh", "-c", f"{script}; times"]
    result = users_copy.run(*flags, prefix=["prlimit", f"--memlock={memlock}", *NOBODY])

    assert (result.returncode, result.stderr.count(FALLBACK)) == (0, 1), result.stderr
    samples = Profile(users_copy.folder / "out.pb.gz").samples
    assert with_shape(samples, HOT) > 100
    used_s = sum(float(word[2:-1]) for word in result.stdout.split() if word != "ready")
    assert samples.total / 997 == pytest.approx(used_s, rel=0.3)
    if not samples.where(lambda s: s.frames[0].in_kernel):
        unsampled = json.loads((users_copy.folder / "stats").read_text())["unsampled"]
        assert samples.under(KERNEL_OR_UNSAMPLED).total == unsampled > 30
        assert "kernel frames" in result.stderr


def test_an_ordinary_user_gets_nobody_elses_process(users_copy, spin, spawn):
    target = spawn(spin, 1).at_gate()
    for backend in ("auto", "perf"):
        result = users_copy.run("--backend", backend, "-p", target.pid, "-d", 1, prefix=NOBODY)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert "a process of your own" in result.stderr


def test_cap_perfmon_alone_samples_every_cpu(users_copy, spin):
    need_perf_events(nobody_with("perfmon"))
    program = shutil.copy(spin, users_copy.folder)
    flags = ["-a", "-F", 997, "-o", "out.pb.gz", "--", program, 200]
    result = users_copy.run(*flags, prefix=nobody_with("perfmon"))

    assert result.returncode == 0, result.stderr
    assert with_shape(Profile(users_copy.folder / "out.pb.gz").samples, HOT) > 140


def test_the_agent_takes_the_backend_from_a_variable(cbpfprof, spin, spawn, tmp_path):
    target = spawn(spin, 300).at_gate()
    flags = ["--store", "store", "--interval", "1s", "-F", 499]
    with (tmp_path / "log").open("wb") as log:
        command = cbpfprof.command("agent", *flags)
        agent = spawn("env", "CBPFPROF_BACKEND=perf", *command, cwd=tmp_path, stderr=log)
    wait_until(lambda: "cannot see" in (tmp_path / "log").read_text())
    time.sleep(0.2)
    target.finish()
    agent.terminate()
    agent.finish()

    query = cbpfprof.run("query", "--store", "store", "--from", "-1h", "--pprof", "out.pb.gz")
    assert query.returncode == 0, query.stderr
    assert with_shape(Profile(tmp_path / "out.pb.gz").samples.where(pid=target.pid), HOT) > 75
