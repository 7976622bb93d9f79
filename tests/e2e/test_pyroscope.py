"""Pushing to a real Pyroscope at its default limits. What it gives back is what the store has."""

import contextlib
import sys
import time

import pytest

from harness.agent import Agent
from harness.cgroups import new_container_id, own_cgroups
from harness.heap_services import FOLLOWS, NATIVE_STEP, TYPES, with_sampler
from harness.pprof import Profile
from harness.processes import wait_until
from harness.receivers import Pyroscope, own_network

BURST_BYTES = 2 << 20
PATHS = (3000, 16, 300)  # for 3 s, 65,536 stacks of over 300 frames
PROTOCOLS = {"pyroscope": 'comm!=""', "otlp": 'comm=""'}  # OTLP has that label as process.title


def of(service, protocol):
    return f'{{service_name="{service}",{protocol}}}'


@pytest.fixture
def pyroscope(privileged, tool, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(storage="v2"):
            program = tool("pyroscope")
            stack.enter_context(own_network())
            server = Pyroscope(program, tmp_path, storage)
            stack.callback(server.process.stop)
            wait_until(server.is_ready)
            return server

        yield start


@pytest.fixture
def push(cbpfprof, spawn, tmp_path):
    """Runs programs in one interval of an agent that pushes by both protocols, until all is sent.
    Gives what was stored, and the agent's metrics."""

    def run(server, flags, *commands, cause_of_loss=None):
        config = tmp_path / "agent.yaml"
        config.write_text("interval: 1h\n")
        busy = [spawn(*command).at_gate() for command in commands]
        flags += ["-p", ",".join(str(each.pid) for each in busy), "--config", config]
        flags += ["--push-pyroscope", server.url, "--push-otlp", server.url]
        with Agent(tmp_path, *flags, "--store", "store", "--listen", "127.0.0.1:0") as agent:
            for each in busy:
                each.release()
            for each in busy:
                each.finish()
            config.write_text("interval: 500ms\n")
            assert "reloaded" in agent.reload()
            wait_until(lambda: agent.metrics()["intervals_total"])
            queues = [f'push_queue_requests{{receiver="{name}"}}' for name in PROTOCOLS]
            wait_until(lambda: not any(map(agent.metrics().get, queues)))
            metrics = agent.metrics()
            agent.stop()
        assert cause_of_loss in agent.log if cause_of_loss else "gave up" not in agent.log
        assert cbpfprof.run("query", "--store", "store", "--pprof", "all.pb.gz").returncode == 0
        return Profile(tmp_path / "all.pb.gz").samples, metrics

    return run


def test_pyroscope_gives_back_what_either_protocol_pushed(pyroscope, push, workload):
    server = pyroscope()
    samples, _ = push(server, ["-F", 199, "--label", "team.name=db"], [workload("spin"), 400])
    period_ns = round(1e9 / 199)
    assert samples.under("hot").total > 0
    for protocol in ('__otel__="",team_name="db"', '__otel__="true"'):
        selector = f'{{service_name="spin",{protocol}}}'
        for function, part in (("total", samples), ("hot", samples.under("hot"))):
            assert round(server.value(selector, function) / period_ns) == part.total
    names = set(server.query("LabelNames", matchers=['{service_name="spin"}'])["names"])
    assert {"comm", "thread_comm"} <= names
    assert not {"pid", "process.pid", "process_pid"} & names


@pytest.mark.parametrize("storage", ["v1", "v2"])
def test_an_interval_larger_than_the_burst_arrives_whole(pyroscope, push, workload, storage):
    server = pyroscope(storage)
    samples, metrics = push(server, ["-F", 3001], *[[workload("paths"), *PATHS]] * 2)
    assert sum(len(sample.frames) for sample in samples) > BURST_BYTES
    assert any(value for name, value in metrics.items() if name.startswith("push_retries"))
    for protocol in PROTOCOLS.values():
        assert round(server.value(of("paths", protocol)) / round(1e9 / 3001)) == samples.total


def test_retries_double_no_container_and_no_sample_type(pyroscope, push, workload):
    server = pyroscope()
    with own_cgroups() as cgroups:
        prefixes = [cgroups.prefix(f"docker-{new_container_id()}.scope") for _ in range(2)]
        commands = [[*prefix, workload("paths"), *PATHS] for prefix in prefixes]
        samples, metrics = push(server, ["--wall", "-F", 3001], *commands)
    assert metrics['push_retries_total{receiver="otlp"}']
    for index, kind in ((1, "cpu"), (2, "off_cpu"), (3, "wall")):
        for protocol in PROTOCOLS.values():
            found = server.value(
                of("paths", protocol), kind=f"wall:{kind}:nanoseconds:wall:nanoseconds"
            )
            assert found == sum(sample.values[index] for sample in samples)


def test_events_at_a_frequency_arrive(pyroscope, push, workload):
    server = pyroscope()
    samples, _ = push(server, ["-e", "faults", "-F", 997], [workload("counted"), 20000])
    assert samples.total > 1000
    for protocol in PROTOCOLS.values():
        kind = "faults:faults:count:faults:count"
        assert server.value(of("counted", protocol), kind=kind) == samples.total


MANY_NAMES = """
import ctypes, time
print("ready", flush=True)
input()
for number in range(2900):
    ctypes.CDLL(None).prctl(15, b"job-%d" % number)
    end = time.thread_time() + 0.001
    while time.thread_time() < end:
        sorted(map(str, range(50)))
"""


def test_a_request_that_passes_the_series_limit_is_not_sent_again(pyroscope, push):
    server = pyroscope("v1")
    command = [sys.executable, "-S", "-c", MANY_NAMES]
    _, metrics = push(server, ["-F", 4001], command, cause_of_loss="series limit exceeded")
    assert not any(value for name, value in metrics.items() if name.startswith("push_retries"))


@pytest.mark.parametrize("storage", ["v1", "v2"])
def test_heaps_are_memory_and_a_service_is_the_sum_of_its_processes(
    pyroscope, spawn, workload, tmp_path, storage
):
    server = pyroscope(storage)
    services = [spawn(*with_sampler(tmp_path), workload("grows")).at_gate() for _ in range(3)]
    flags = ["--collect", "cpu,heap", "--interval", "200ms", "--heap-interval", "600ms"]
    flags += ["--push-pyroscope", server.url, "--push-otlp", server.url, "--listen", "127.0.0.1:0"]

    def await_readings(count):
        wanted = agent.metrics()["heap_readings_total"] + count
        wait_until(lambda: agent.metrics()["heap_readings_total"] >= wanted)

    with Agent(tmp_path, *flags, "-p", ",".join(str(each.pid) for each in services)) as agent:
        agent.wait_for_log(FOLLOWS)
        for _ in range(2):
            for each in services:
                each.release()
                each.at_gate()
            await_readings(2)
        settled_ms = int(time.time() * 1000)
        await_readings(5)
        agent.stop()
    assert "gave up" not in agent.log and "never sent" not in agent.log

    held = 3 * 2 * NATIVE_STEP
    for protocol, name in (("pyroscope", "memory"), ("otlp", "space")):
        selector = of("grows", PROTOCOLS[protocol])
        kinds = {kind: f"{name}:{kind}:{unit}:space:bytes" for kind, unit in TYPES}
        assert server.value(selector, "churn", kinds["alloc_space"]) == pytest.approx(held, 0.001)
        assert server.value(selector, "churn", kinds["alloc_objects"]) == 6
        assert server.value(selector, "churn", kinds["inuse_space"]) == 0
        assert server.value(selector, "hold", kinds["inuse_objects"]) >= 6
        # The second storage adds up what falls into one step, whatever it is asked.
        step_ms = 2000 if storage == "v1" else 1
        chart = server.chart(selector, kinds["inuse_space"], settled_ms, step_ms)
        assert chart and chart == [pytest.approx(held, 0.02)] * len(chart)  # stdio has buffers
