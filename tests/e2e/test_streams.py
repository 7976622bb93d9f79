"""`agent --collect`: sampled waits against the times that the workload measures, and each reader
of an agent that keeps two streams."""

import json
import subprocess
import time
import urllib.error
from contextlib import contextmanager

import pytest

from harness.agent import Agent
from harness.pprof import Profile, Samples
from harness.processes import wait_until
from harness.receivers import FaultyReceiver, Reply
from harness.viewer import any_browser, viewing
from harness.workloads import NO_FRAME_POINTERS

SECOND = 10**9
CPU_TYPES = [("samples", "count"), ("cpu", "nanoseconds")]
WAIT_TYPES = [("samples", "count"), ("off_cpu", "nanoseconds")]


@pytest.fixture(scope="module")
def waits(workload):
    return workload("waits", NO_FRAME_POINTERS)


@pytest.fixture
def query(cbpfprof, tmp_path):
    def run(*flags):
        result = cbpfprof.run("query", "--store", "store", "--pprof", "query.pb.gz", *flags)
        assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
        return Profile(tmp_path / "query.pb.gz")

    return run


def ns(samples: Samples) -> int:
    return sum(sample.values[1] for sample in samples)


def run_beside_agent(folder, target, *flags):
    """Lets the workload run from one gate to the next, and returns what it has measured."""
    with Agent(folder, "-p", target.pid, "--store", "store", *flags) as agent:
        target.release()
        lines = list(iter(target.read_line, "ready"))
        agent.stop()
    return {name: int(value) for name, value in map(str.split, lines)}


@pytest.mark.parametrize("flags", [["--interval", "300ms"], ["--unwind", "fp"]])
def test_sampled_waits_add_up_to_the_time_waited(tmp_path, spawn, waits, workload, query, flags):
    """Each function gets over 400 samples, so a fifth is four standard deviations."""
    program = workload("waits") if "fp" in flags else waits
    target = spawn(program, "rapid").at_gate()
    measured = run_beside_agent(tmp_path, target, "--collect", "off-cpu", *flags)
    profile = query()
    assert profile.sample_types == WAIT_TYPES
    naps = profile.samples.where(lambda s: s.labels["tid"] != target.pid)
    assert ns(naps) == pytest.approx(sum(measured.values()), rel=0.1)
    assert naps.label_values("state") >= {"sleeping", "runnable"}
    if "fp" not in flags:
        for function, true_ns in measured.items():
            assert ns(naps.under(function, "doze")) == pytest.approx(true_ns, rel=0.2), function
        assert not naps.under("[truncated]")
    # The lot gives a stack to about one wait in each 10 ms, where there are ten in 2 ms.
    assert naps.where(state="sleeping").total < 3 * ns(naps) / 10e6


@pytest.fixture
def undisturbed(spawn):
    """Other work on a workload's CPU would make a few waits long, and their sum uncertain."""
    real_time = ["chrt", "--fifo", "1"]
    if subprocess.run([*real_time, "true"], capture_output=True, check=False).returncode:
        pytest.skip("real-time priority is refused")
    return lambda *command: spawn(*real_time, *command)


def test_taking_a_stack_does_not_lengthen_the_waits_that_it_stands_for(
    tmp_path, undisturbed, waits, query
):
    """On one CPU, a thread's wait takes in the walk of its stack, which adds over a half."""
    target = undisturbed(waits, "pingpong", 200_000).at_gate()
    measured = run_beside_agent(tmp_path, target, "--collect", "off-cpu")
    trips = query().samples.where(lambda s: {"ping", "[no stack]"} & set(s.names), tid=target.pid)
    true_ns = measured["pingpong"] - measured["pingpong.cpu"] / 2
    assert ns(trips) == pytest.approx(true_ns, rel=0.2)


def test_taking_a_stack_does_not_shorten_waits_for_a_timer(tmp_path, undisturbed, waits, query):
    """The walk takes nearly as long as the nap, and the nap is no longer for it."""
    target = undisturbed(waits, "timers").at_gate()
    measured = run_beside_agent(tmp_path, target, "--collect", "off-cpu")
    naps = query().samples.where(thread_comm="timers")
    assert ns(naps) == pytest.approx(measured["timers"], rel=0.04)
    assert naps.where(state="sleeping").total < 2000, "of some ten thousand waits"


@pytest.mark.parametrize("interval", ["300ms", "1h"])
def test_a_long_wait_among_short_ones_counts_once(tmp_path, undisturbed, waits, query, interval):
    target = undisturbed(waits, "lull", 1500).at_gate()
    measured = run_beside_agent(tmp_path, target, "--collect", "off-cpu", "--interval", interval)
    thread = query().samples.where(thread_comm="lull")
    # Only the short waits are estimated.
    assert abs(ns(thread) - measured["lull"]) < max(measured["lull"] - 1.5 * SECOND, 0.3 * SECOND)
    if interval == "300ms":
        # A cut in the wait's first 100 ms leaves that part without a stack.
        assert ns(thread.under("rest", "rest_often")) > 1.39 * SECOND, "a cut fetches the stack"
    else:
        assert max(sample.values[1] for sample in thread) > 1.49 * SECOND


def test_a_stack_page_that_never_arrives_holds_up_nothing(tmp_path, spawn, waits, query):
    target = spawn(waits, "unserved")
    if target.read_line() != "ready":
        pytest.skip("this kernel has no userfaultfd")
    with Agent(tmp_path, "--collect", "off-cpu", "-p", target.pid, "--store", "store") as agent:
        agent.stop()
    assert query().samples.under("unserved", "main")


def test_sampled_waits_have_a_runtimes_frames(tmp_path, spawn):
    script = """
import time
def doze():
    time.sleep(0.0002)
print("ready", flush=True)
while True:
    doze()
"""
    target = spawn("/usr/bin/python3", "-c", script).at_gate()
    flags = ["--collect", "cpu,off-cpu", "-p", target.pid, "--listen", "127.0.0.1:0"]
    with Agent(tmp_path, *flags) as agent:
        wait_until(lambda: agent.metrics()["runtime_frames_total"])
        route = "/debug/pprof/profile?seconds=1&sample_type=off_cpu"
        naps = fetch_profile(agent, tmp_path, route).samples.where(state="sleeping")
    assert ns(naps.under("doze")) > 0.9 * ns(naps) > 0
    assert naps.total < 500, "of some thousand waits"


@contextmanager
def two_streams(folder, spawn, workload, waits, *flags):
    """An agent that samples a process that spins, and one with three threads that never run."""
    busy = spawn(workload("spin"), 600_000).at_gate()
    parked = spawn(waits, "parked", 3).at_gate()
    busy.release()
    flags += ("-p", f"{busy.pid},{parked.pid}", "-F", 199, "--interval", "200ms")
    with Agent(folder, *flags, "--store", "store", "--listen", "127.0.0.1:0") as agent:
        yield agent
    busy.stop()


def fetch_profile(agent, folder, path):
    (folder / "fetched.pb.gz").write_bytes(agent.fetch(path))
    return Profile(folder / "fetched.pb.gz")


def assert_is_cpu(profile):
    assert (profile.sample_types, profile.default_sample_type) == (CPU_TYPES, "cpu")
    assert profile.samples.under("hot") and not profile.samples.under("park")
    assert {sample.values[1] / sample.count for sample in profile.samples} == {round(SECOND / 199)}
    assert not any("state" in sample.labels for sample in profile.samples)


def assert_is_off_cpu(profile):
    assert (profile.sample_types, profile.default_sample_type) == (WAIT_TYPES, "off_cpu")
    assert all(sample.count and "state" in sample.labels for sample in profile.samples)
    parked = profile.samples.under("read_byte", "park")
    assert ns(parked) / 3 == pytest.approx(profile.duration_ns, rel=0.03, abs=0.05 * SECOND)


def test_each_route_gives_one_stream(tmp_path, spawn, workload, waits, query):
    with two_streams(tmp_path, spawn, workload, waits, "--collect", "cpu,off-cpu") as agent:
        assert "199 Hz and sampled off-CPU time" in agent.log
        for route in ("/debug/pprof/profile?seconds=0.5", "/api/v1/profile?from=-1m"):
            assert_is_cpu(fetch_profile(agent, tmp_path, route))
            assert_is_cpu(fetch_profile(agent, tmp_path, f"{route}&sample_type=samples"))
            assert_is_off_cpu(fetch_profile(agent, tmp_path, f"{route}&sample_type=off_cpu"))
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            agent.fetch("/api/v1/profile?sample_type=hits")
        assert "it has cpu, off_cpu" in refusal.value.read().decode()

        span = json.loads(agent.fetch("/viewer/sources"))["store"]
        span = f"from={span['from']}&to={span['to']}"
        modes = json.loads(agent.fetch(f"/viewer/modes?{span}"))
        assert modes == [["samples", "cpu"], ["samples", "off_cpu"]]
        chart = json.loads(agent.fetch(f"/viewer/chart?{span}"))
        assert [series["comm"] for series in chart["series"]] == ["spin"]
        chart = json.loads(agent.fetch(f"/viewer/chart?{span}&sample_type=off_cpu"))
        assert (chart["type"], chart["series"][0]["comm"]) == ("off_cpu", "waits")

        listed = [name for name in agent.metrics() if name.startswith("sample_type_info")]
        assert [name.split('"')[1] for name in listed] == ["samples", "cpu", "off_cpu"]
        for stream in ("cpu", "off-cpu"):
            assert agent.metrics()[f'stream_samples_total{{stream="{stream}"}}'] > 0
        agent.stop()
    cpu, off_cpu = query(), query("--sample-type", "off_cpu")
    assert_is_cpu(cpu)
    assert_is_off_cpu(off_cpu)
    assert f" {cpu.samples.total + off_cpu.samples.total} samples" in agent.log


def test_a_reload_changes_the_streams_and_cpu_time_reads_across(
    tmp_path, spawn, workload, waits, query
):
    settings = tmp_path / "agent.yaml"
    settings.write_text("")
    with two_streams(tmp_path, spawn, workload, waits, "--config", settings) as agent:
        for text in ("collect: [cpu, off-cpu]", "collect: cpu", "collect: off-cpu, cpu"):
            time.sleep(0.4)
            settings.write_text(text)
            assert "reloaded" in agent.reload()
        time.sleep(0.4)
        agent.stop()
    cpu, off_cpu = query(), query("--sample-type", "off_cpu")
    assert_is_cpu(cpu)
    assert_is_cpu(query("--sample-type", "cpu"))
    assert_is_off_cpu(off_cpu)
    assert cpu.duration_ns > off_cpu.duration_ns + 0.75 * SECOND > 1.5 * SECOND
    assert f" {cpu.samples.total + off_cpu.samples.total} samples" in agent.log


def test_each_stream_is_pushed_on_its_own(tmp_path, spawn, workload, waits, query):
    receiver = FaultyReceiver(lambda *_: Reply()).start()
    flags = ["--collect", "cpu,off-cpu", "--push-pyroscope", receiver.url]
    try:
        with two_streams(tmp_path, spawn, workload, waits, *flags) as agent:
            wait_until(lambda: agent.metrics()["intervals_total"] > 2)
            agent.stop()
    finally:
        receiver.stop()
    pushed = Samples(
        s for request in receiver.requests for s in request.pyroscope_samples(tmp_path)
    )
    assert {len(sample.values) for sample in pushed} == {2}
    assert ns(pushed.where(lambda s: "state" not in s.labels)) == ns(query().samples)
    assert ns(pushed.where(lambda s: "state" in s.labels)) == ns(
        query("--sample-type", "off_cpu").samples
    )


def functions(viewer):
    return {"hot", "park"} & set(viewer.column(".name"))


@any_browser
def test_the_viewer_switches_between_streams(tmp_path, spawn, workload, waits, browser):
    with two_streams(tmp_path, spawn, workload, waits, "--collect", "cpu,off-cpu") as agent:
        wait_until(lambda: agent.metrics()["intervals_total"] > 2)
        with viewing(f"{agent.url}/", browser) as viewer:
            assert viewer.texts("#type option") == ["samples", "cpu", "off_cpu"]
            assert (functions(viewer), viewer.text("#warnings")) == ({"hot"}, "")
            viewer.choose("#type", "off_cpu")
            assert "park" in functions(viewer) and viewer.chosen("#type") == "off_cpu"
            viewer.page.wait_for("/waits/.test(document.querySelector('.store-legend').innerText)")
            viewer.choose("#type", "cpu")
            assert functions(viewer) == {"hot"}

            viewer.read("document.querySelector('#seconds').options[0].value = 0.3")
            viewer.click("#record")
            assert functions(viewer) == {"hot"}
            viewer.choose("#type", "off_cpu")
            assert "park" in functions(viewer)
            assert sum("seconds=" in url.partition("#")[0] for url in viewer.page.requests) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--collect gpu", "--collect gpu: expected some of cpu, off-cpu and heap"),
        ("--collect cpu,", "expected some of cpu, off-cpu and heap"),
        ("--collect cpu --off-cpu", "--collect cannot go with"),
        ("--collect off-cpu -e page-faults", "--collect cannot go with"),
        ("--collect off-cpu --idle", "--idle needs the stream cpu"),
        ("--collect off-cpu --min-wait 1ms", "--min-wait needs --off-cpu or --wall"),
    ],
)
def test_wrong_streams_are_refused(cbpfprof, flags, words):
    result = cbpfprof.run("agent", "--store", "store", *flags.split())
    assert result.returncode == 2
    assert words in result.stderr


def test_the_variable_names_the_streams(tmp_path):
    with Agent(tmp_path, "--store", "store", env={"CBPFPROF_COLLECT": "off-cpu"}) as agent:
        assert ", sampled off-CPU time," in agent.log
