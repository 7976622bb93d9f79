"""The agent's heap stream: readings, HTTP, reloads and pushes. Kills are tested in a guest."""

import signal
import urllib.error

import pytest

from harness.agent import Agent
from harness.heap import long
from harness.heap_services import FOLLOWS, build_hoard, heap_samples, mib, with_sampler
from harness.pprof import Profile
from harness.processes import wait_until
from harness.receivers import FaultyReceiver, Reply

SERVES = ("--listen", "127.0.0.1:0", "--store", "store")


def step(service):
    service.release()
    service.at_gate()


def fetch(agent, tmp_path, path="/debug/pprof/heap"):
    (tmp_path / "fetched.pb.gz").write_bytes(agent.fetch(path))
    return heap_samples(tmp_path / "fetched.pb.gz")


def status_of(agent, path):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        agent.fetch(path)
    return refusal.value.code, refusal.value.read().decode()


def warnings(agent):
    """Other than about the variable that turns the long tests on."""
    return [
        line for line in agent.log.splitlines() if "warning" in line and "CBPFPROF_" not in line
    ]


def stored(cbpfprof, tmp_path, kind="inuse_space"):
    result = cbpfprof.run("query", "--store", "store", "--sample-type", kind, "-o", "all.pb.gz")
    assert result.returncode == 0, result.stderr
    return tmp_path / "all.pb.gz"


@pytest.fixture
def native(spawn, workload, tmp_path):
    return lambda: spawn(*with_sampler(tmp_path), workload("grows")).at_gate()


@pytest.fixture(scope="module")
def hoard(tmp_path_factory):
    return build_hoard(tmp_path_factory.mktemp("hoard"))


def test_live_bytes_are_served_stored_and_pushed_as_levels(
    cbpfprof, native, spawn, workload, tmp_path
):
    (tmp_path / "other").mkdir()
    spawn(*with_sampler(tmp_path / "other"), workload("grows")).at_gate()
    service = native()
    receiver = FaultyReceiver(lambda *_: Reply()).start()
    flags = ["--collect", "cpu,heap", "--interval", "100ms", "--heap-interval", "300ms", *SERVES]
    try:
        with Agent(tmp_path, *flags, "-p", service.pid, "--push-pyroscope", receiver.url) as agent:
            agent.wait_for_log(FOLLOWS)
            step(service)
            assert mib(fetch(agent, tmp_path), "hold") == 16
            step(service)
            now = fetch(agent, tmp_path)
            assert (mib(now, "hold"), mib(now, "churn")) == (32, 0)
            assert mib(now, "hold", "alloc_space") == mib(now, "churn", "alloc_space") == 32
            next_moment = fetch(agent, tmp_path, "/debug/pprof/allocs?seconds=0.1")
            assert (mib(next_moment, "hold"), mib(next_moment, "hold", "alloc_space")) == (32, 0)
            assert status_of(agent, "/debug/pprof/heap?sample_type=cpu")[0] == 400
            asked = agent.metrics()["heap_readings_total"]
            wait_until(lambda: agent.metrics()["heap_readings_total"] >= asked + 2)
            assert round(agent.metrics()["heap_inuse_bytes"] / 2**20) == 32
            step(service)
            agent.stop()
    finally:
        receiver.stop()
    assert not warnings(agent)
    assert agent.log.count(FOLLOWS) == 1, "a copy that no target maps is left alone"
    whole = heap_samples(stored(cbpfprof, tmp_path))
    assert mib(whole, "hold") == mib(whole, "churn", "alloc_space") == 48
    memory = [each for each in receiver.requests if b"__name__\x12\x06memory" in each.body]
    assert all(b"__delta__\x12\x05false" in each.body for each in memory)
    pushed = [each.pyroscope_samples(tmp_path) for each in memory]
    assert sum(mib(each, "churn", "alloc_space") for each in pushed) == 48
    assert max(mib(each, "hold") for each in pushed) == 48


@long
def test_only_regular_readings_are_pushed_as_levels(native, tmp_path):
    service = native()
    receiver = FaultyReceiver(lambda *_: Reply()).start()
    flags = ["--collect", "heap", "--interval", "100ms", "--heap-interval", "1h", *SERVES]
    try:
        with Agent(tmp_path, *flags, "-p", service.pid, "--push-pyroscope", receiver.url) as agent:
            agent.wait_for_log(FOLLOWS)
            wait_until(lambda: agent.metrics()["heap_readings_total"])
            for _ in range(2):
                step(service)
                fetch(agent, tmp_path)
                ended = agent.metrics()["intervals_total"]
                wait_until(lambda ended=ended: agent.metrics()["intervals_total"] > ended)
            agent.stop()
    finally:
        receiver.stop()
    pushed = [each.pyroscope_samples(tmp_path) for each in receiver.requests]
    values = [(mib(each, "hold", "alloc_space"), mib(each, "hold")) for each in pushed]
    assert values == [(16, 0), (16, 0), (0, 32)]


@long
def test_an_older_process_has_names_although_it_ends_before_its_samples_are_read(
    cbpfprof, native, tmp_path
):
    """The mappings of a PID target are read anyway, so the target is a name."""
    service = native()
    with Agent(tmp_path, "--collect", "cpu,heap", *SERVES, "--comm", "^grows$") as agent:
        agent.wait_for_log(f"{FOLLOWS}.* {tmp_path}/libcbpfprof")
        agent.process.send_signal(signal.SIGSTOP)
        step(service)
        service.stop()
        agent.process.send_signal(signal.SIGCONT)
        agent.stop()
    assert mib(heap_samples(stored(cbpfprof, tmp_path)), "hold", "alloc_space") == 16


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--collect heap --heap-rate 1K", "--heap-rate"),
        ("--collect heap --heap-interval 5s", "shorter than --interval"),
        ("--collect heap --idle", "--idle needs the stream cpu"),
    ],
)
def test_wrong_usage_is_named(cbpfprof, flags, cause):
    result = cbpfprof.run("agent", "--store", "store", *flags.split())
    assert result.returncode == 2 and cause in result.stderr


@long
def test_a_folder_for_kills_that_others_can_change_stops_the_start(cbpfprof, privileged, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    result = cbpfprof.run("agent", "--collect", "heap", *SERVES, "--oom-dir", "open")
    assert result.returncode == 1 and "--oom-dir: other users can change open" in result.stderr


@long
@pytest.mark.parametrize("streams", ["heap", "cpu,heap", "off-cpu,heap", "cpu,off-cpu,heap"])
def test_old_and_new_services_are_read(cbpfprof, workload, hoard, spawn, tmp_path, streams):
    """The new ones start after the agent has dropped its privileges, with a file of their own."""

    def start(folder):
        (tmp_path / folder).mkdir()
        sampler = with_sampler(tmp_path / folder)
        return [spawn(*sampler, grows).at_gate(), spawn(hoard, "grow", "/dev/null").at_gate()]

    grows = workload("grows")
    services = start("old")
    with Agent(tmp_path, "--collect", streams, *SERVES) as agent:
        services += start("new")
        agent.wait_for_log(FOLLOWS, 2)
        fetch(agent, tmp_path)
        for service in services:
            step(service)
        now = fetch(agent, tmp_path)
        for service, held in zip(services, [(16, 0), (0, 8)] * 2, strict=True):
            own = now.where(pid=service.pid)
            assert (mib(own, "hold"), mib(own, "main.grow")) == held
        services[0].stop()
        services[1].stop()
        agent.stop()
    assert not warnings(agent)
    whole = heap_samples(stored(cbpfprof, tmp_path))
    assert (mib(whole, "hold"), mib(whole, "main.grow")) == (16, 8)
    if "off-cpu" in streams:
        assert Profile(stored(cbpfprof, tmp_path, "off_cpu")).samples.total


@long
def test_a_reload_keeps_what_is_live_or_says_so(cbpfprof, native, hoard, spawn, tmp_path):
    services = [native(), spawn(hoard, "grow", "/dev/null").at_gate()]
    config = tmp_path / "agent.yaml"

    def held_after(settings, samplers):
        config.write_text(settings)
        assert "reloaded" in agent.reload()
        agent.wait_for_log(FOLLOWS, samplers)
        for service in services:
            step(service)
        now = fetch(agent, tmp_path)
        return mib(now, "hold"), mib(now, "main.grow")

    config.write_text("")
    with Agent(tmp_path, "--config", config, *SERVES) as agent:
        code, text = status_of(agent, "/debug/pprof/heap")
        assert code == 404 and "--collect cpu,heap" in text
        assert held_after("collect: cpu,heap", 1) == (16, 8)
        assert held_after("collect: cpu,heap\nlabel: [a=b]\nheap-interval: 2m", 1) == (32, 16)
        assert not warnings(agent)
        assert held_after("collect: cpu,heap\nfreq: 29", 2) == (16, 24)
        assert "no longer counts as in use" in agent.log
        assert agent.metrics()["heap_resets_total"] == 1
        agent.stop()
    whole = heap_samples(stored(cbpfprof, tmp_path))
    assert mib(whole, "hold", "alloc_space") == 48
    assert mib(whole, "main.grow", "alloc_space") <= 24  # none is counted twice
