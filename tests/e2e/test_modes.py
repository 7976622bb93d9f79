"""What comes after the sampler, for events, probes and waits: the agent, its store, and `top`."""

import json
import re
import urllib.error

import pytest

from harness.agent import Agent
from harness.receivers import DIRECT, FaultyReceiver, Reply

PAGES = 500


def get(url):
    with DIRECT.open(url) as reply:
        return reply.read().decode()


def total(folded, function=""):
    rows = [line.rsplit(" ", 1) for line in folded.splitlines()]
    return sum(int(value) for stack, value in rows if function in stack)


@pytest.fixture
def query(cbpfprof):
    return lambda *flags: cbpfprof.run("query", "--store", "store", "--folded", "-", *flags)


@pytest.fixture
def receiver():
    server = FaultyReceiver(lambda *_: Reply()).start()
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("config", "kind", "pushed", "expected"),
    [
        ("event: [page-faults, cs]\ncount: 1", "page-faults", "page_faults", 4 * PAGES),
        ("probe: PROGRAM:touch\narg: 1", "hits", "hits", 4),
        ("off_cpu: true", "off_cpu", "off_cpu", None),
        ("wall: true", "wall", "wall", None),
    ],
)
def test_the_agent_serves_stores_and_pushes_each_mode(
    cbpfprof, tmp_path, spawn, workload, query, receiver, config, kind, pushed, expected
):
    target = spawn(workload("counted"), PAGES).at_gate()
    settings = tmp_path / "agent.yaml"
    config = config.replace("PROGRAM", str(workload("counted")))
    settings.write_text(config)
    flags = ["--config", settings, "-p", target.pid, "--store", "store", "--interval", "200ms"]
    flags += ["--listen", "127.0.0.1:0", "--push-pyroscope", receiver.url]
    with Agent(tmp_path, *flags) as agent:
        assert " Hz" not in agent.log
        assert f'cbpfprof_sample_type_info{{type="{kind}"' in get(f"{agent.url}/metrics")
        settings.write_text("")
        assert "needs a restart" in agent.reload()
        settings.write_text(f"{config}\nunwind: auto")
        assert ("needs a restart" if kind == "hits" else "reloaded") in agent.reload()
        settings.write_text(f"{config}\nlabel: a=b")
        assert "reloaded" in agent.reload()
        target.release()
        target.at_gate()
        live = get(f"{agent.url}/debug/pprof/profile?seconds=0.5&format=folded")
        agent.stop()

    stored = query().stdout
    if expected:
        assert total(stored, "touch") == pytest.approx(expected, rel=0.02)
    else:
        assert 0.4e9 < total(live) <= total(stored)
    sent = 0
    for request in receiver.requests:
        assert b"__name__\x12" + bytes([len(pushed)]) + pushed.encode() in request.body
        request.pyroscope_samples(tmp_path)
        flags = ["--sample-type", pushed, "--folded", "-"]
        sent += total(cbpfprof.run("convert", "pushed.pb.gz", *flags).stdout)
    assert sent == total(stored)


def test_a_store_of_two_modes_is_wholly_readable(tmp_path, spawn, workload, query):
    busy = spawn(workload("spin"), 600_000).at_gate()
    busy.release()
    flags = ["-p", busy.pid, "-p", spawn("sleep", 600).pid, "--store", "store"]
    flags += ["--listen", "127.0.0.1:0", "--interval", "100ms"]
    with Agent(tmp_path, *flags, "-F", 199) as agent:
        get(f"{agent.url}/debug/pprof/profile?seconds=0.3&format=folded")
        agent.stop()
    cpu = query("--sample-type", "cpu").stdout
    assert total(cpu, "hot") > 0

    with Agent(tmp_path, *flags, env={"CBPFPROF_OFF_CPU": "true"}) as agent:
        get(f"{agent.url}/debug/pprof/profile?seconds=0.3&format=folded")
        route = f"{agent.url}/api/v1/profile?format=folded"
        assert sorted(get(f"{route}&sample_type=cpu").split()) == sorted(cpu.split())
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"{route}&sample_type=hits")
        span = json.loads(get(f"{agent.url}/viewer/sources"))["store"]
        route = f"{agent.url}/viewer/chart?from={span['from']}&to={span['to']}&buckets=1"
        assert json.loads(get(route))["type"] == "off_cpu"
        (series,) = json.loads(get(f"{route}&sample_type=cpu"))["series"][:1]
        assert series["cpuMs"][0] == pytest.approx(total(cpu, "spin") / 1e6, rel=0.01)
        agent.stop()
    newest = query()
    assert total(newest.stdout, "sleep") > 0.25e9
    assert "ask for the sample type cpu" in newest.stderr


def test_top_shows_events_as_a_rate_and_waits_as_time(cbpfprof, privileged, workload):
    faults = cbpfprof.run("top", "-e", "page-faults", "-c", 1, "--", workload("counted"), PAGES)
    assert re.search(
        r"s of page-faults\n.*\n +SELF +TOTAL +RATE .*\n.*\dk?/s .* touch\n", faults.stdout
    )
    waits = cbpfprof.run("top", "--off-cpu", "--by", "process", "--", "sleep", 0.5)
    assert "s of off-CPU time" in waits.stdout and " TIME " in waits.stdout
    assert 50 < float(re.findall(r"([\d.]+)% +\d+  sleep", waits.stdout)[0]) < 105
