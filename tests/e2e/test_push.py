"""Pushing, and OTLP files. What arrives is compared with the same agent's store."""

import gzip
import json
import re
import shutil
import ssl
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.pprof import Profile
from harness.processes import wait_until
from harness.receivers import (
    DIRECT,
    FaultyReceiver,
    OtlpRequest,
    Pyroscope,
    Reply,
    own_network,
)

SECRET = "s3cr3t-t0ken"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    program = tmp_path_factory.mktemp("decoder") / "otlp_decoder"
    command = ["go", "build", "-buildvcs=false", "-o", program]
    source = Path(__file__).parent / "otlp_decoder"
    built = subprocess.run(command, cwd=source, capture_output=True, text=True)
    if built.returncode:
        pytest.skip(f"the collector's decoder cannot be built: {built.stderr}")
    return program


@pytest.fixture
def receiver():
    receivers = []

    def create(answer=lambda *_: Reply(), tls=None):
        receivers.append(FaultyReceiver(answer, tls))
        return receivers[-1]

    yield create
    for each in receivers:
        each.stop()


@pytest.fixture
def agent(tmp_path, spawn, workload):
    """Starts an agent that samples one busy process, in short intervals."""

    def start(*flags):
        busy = spawn(workload("spin"), 600_000).at_gate()
        busy.release()
        flags += ("-p", busy.pid, "-F", 199, "--interval", "200ms", "--store", tmp_path / "store")
        return Agent(tmp_path, *flags, "--listen", "127.0.0.1:0")

    return start


@pytest.fixture
def stored(cbpfprof, tmp_path):
    def query():
        result = cbpfprof.run("query", "--store", "store", "--from", "-1h", "--pprof", "all.pb.gz")
        assert result.returncode == 0, result.stderr
        return Profile(tmp_path / "all.pb.gz").samples

    return query


def metric(agent, name):
    with DIRECT.open(f"{agent.url}/metrics") as reply:
        page = reply.read().decode()
    assert SECRET not in page
    return sum(float(value) for value in re.findall(rf"(?m)^cbpfprof_{name}\S* (\S+)$", page))


def stacks(samples):
    counts = Counter()
    for sample in samples:
        counts[tuple(sample.names)] += sample.count
    return counts


def accepted(server, folder):
    requests = [request for request in server.requests if request.status == 200]
    return [sample for request in requests for sample in request.pyroscope_samples(folder)]


def test_pyroscope_gives_back_what_either_protocol_pushed(
    privileged, tool, tmp_path, agent, stored
):
    program = tool("pyroscope")
    with own_network():
        server = Pyroscope(program, tmp_path)
        try:
            wait_until(server.is_ready)
            flags = ["--push-pyroscope", server.url, "--push-otlp", server.url]
            with agent(*flags, "--label", "team.name=db") as running:
                wait_until(lambda: metric(running, "push_sent_requests_total") >= 2)
                running.stop()
            assert "push to" not in running.log
            samples = stored()
            period_ns = round(1e9 / 199)
            assert samples.under("hot").total > 0
            for protocol in ('__otel__="",team_name="db"', '__otel__="true"'):
                selector = f'{{service_name="spin",{protocol}}}'
                for function, part in (("total", samples), ("hot", samples.under("hot"))):
                    assert round(server.nanoseconds(selector, function) / period_ns) == part.total
            names = set(server.query("LabelNames", matchers=['{service_name="spin"}'])["names"])
            assert {"comm", "thread_comm"} <= names
            assert not {"pid", "process.pid", "process_pid"} & names
        finally:
            server.process.stop()


def test_the_collector_reads_an_otlp_file_as_pprof_has_it(cbpfprof, workload, decoder, tmp_path):
    run = cbpfprof.record("--otlp", "out", "--", workload("spin"), 200)
    request = OtlpRequest(decoder, (tmp_path / "out").read_bytes())
    assert stacks(request.samples) == stacks(run.samples)
    assert {sample.kind for sample in request.samples} == {"samples"}

    hot = next(sample for sample in request.samples if "hot" in sample.names)
    (pid,) = run.samples.under("hot").label_values("pid")
    assert hot.resource["process.pid"] == hot.attributes["thread.id"] == str(pid)
    assert hot.resource["process.executable.name"] == hot.attributes["thread.name"] == "spin"
    notes = subprocess.check_output(["readelf", "-n", workload("spin")], text=True)
    assert re.findall(r"Build ID: (\w+)", notes)[0] in hot.build_ids

    assert len(request.tables) == 7
    for name, table in request.tables.items():
        assert len({json.dumps(row) for row in table}) == len(table), name
        assert not table[0] or not any(table[0].values()), name


def test_the_collector_reads_pushed_otlp(agent, receiver, decoder, stored):
    server = receiver().start()
    with agent("--push-otlp", server.url, "--label", "service_name=shop") as running:
        wait_until(lambda: len(server.requests) >= 2)
        running.stop()
    samples = []
    for request in server.requests:
        assert request.path == "/v1development/profiles"
        assert request.headers["Content-Type"] == "application/x-protobuf"
        samples += OtlpRequest(decoder, gzip.decompress(request.body)).samples
    assert stacks(samples) == stacks(stored())
    assert {sample.resource["service.name"] for sample in samples} == {"shop"}


def test_an_outage_loses_and_doubles_nothing(agent, receiver, stored, tmp_path):
    server = receiver()
    with agent("--push-pyroscope", server.url) as running:
        wait_until(lambda: metric(running, "push_queue_requests") >= 3)
        server.start()
        wait_until(lambda: len(server.requests) >= 3)
        running.stop()
    assert running.log.count("Connection refused; will try again") == 1
    assert stacks(accepted(server, tmp_path)) == stacks(stored())


def test_a_stop_during_an_outage_counts_what_was_never_sent(agent, receiver, stored):
    with agent("--push-pyroscope", receiver().url) as running:
        wait_until(lambda: metric(running, "push_queue_requests") >= 2)
        running.stop()
    assert f", with {stored().total} samples" in running.log


def test_retry_after_is_obeyed(agent, receiver):
    server = receiver(lambda n, _: Reply(200) if n else Reply(429, retry_after="2")).start()
    with agent("--push-pyroscope", server.url):
        wait_until(lambda: server.requests and server.times_sent(0) == 2)
    first, again = (each for each in server.requests if each.body == server.requests[0].body)
    assert again.time - first.time >= 2


def test_a_request_that_is_too_large_is_halved(agent, receiver, stored, tmp_path):
    def answer(_, request):
        return Reply(413 if len(request.pyroscope_samples(tmp_path)) > 1 else 200)

    server = receiver(answer).start()
    with agent("--push-pyroscope", server.url) as running:
        wait_until(lambda: any(request.status == 413 for request in server.requests))
        running.stop()
    assert stacks(accepted(server, tmp_path)) == stacks(stored())


@pytest.mark.parametrize(
    ("protocol", "fault", "times_sent", "line"),
    [
        ("pyroscope", Reply(0), 1, "gave up .* (hung up|nothing)"),
        ("otlp", Reply(0), 2, "(hung up|nothing).*; will try again"),
        ("pyroscope", Reply(307), 1, "gave up .* HTTP 307"),
        ("otlp", Reply(400, b"bad \x1b[2J\nforged"), 1, r"gave up .* HTTP 400: bad \?\[2J$"),
        ("otlp", Reply(200, b"\x0a\x06\x08\x01\x12\x02no"), 1, "gave up .* rejected: no"),
        ("otlp", Reply(200, b"\x0a\x04\x12\x02hm"), 1, "accepted with a warning: hm"),
    ],
)
def test_a_fault_on_a_reused_connection(agent, receiver, protocol, fault, times_sent, line):
    server = receiver(lambda n, _: fault if n == 1 else Reply()).start()
    with agent(f"--push-{protocol}", server.url) as running:
        running.wait_for_log(line)
        seen = len(server.requests)
        wait_until(lambda: len(server.requests) > seen and server.times_sent(1) >= times_sent)
        assert bool(metric(running, "push_dropped_samples_total")) == ("gave up" in line)
    assert server.times_sent(1) == times_sent
    assert len({request.path for request in server.requests}) == 1


def test_intervals_and_requests_go_on_while_a_receiver_is_silent(agent, receiver):
    server = receiver(lambda *_: Reply(None)).start()
    with agent("--push-pyroscope", server.url) as running:
        wait_until(lambda: metric(running, "push_queue_requests") >= 5)
        wait_until(lambda: len(server.requests) >= 5)
        assert metric(running, "push_sent_requests_total") == 0
        assert metric(running, "push_dropped_samples_total") == 0


def test_secrets_reach_the_receiver_and_not_the_log(agent, receiver):
    server = receiver(lambda _, r: Reply(401, f"{r.path} {r.headers['X-Key']}".encode())).start()
    url = server.url.replace("//", f"//me:{SECRET}@") + f"/in?key={SECRET}"
    with agent("--push-otlp", url, "--header", f"X-Key: {SECRET}") as running:
        running.wait_for_log("HTTP 401")
        assert metric(running, "push_dropped_samples_total") > 0
    request = server.requests[0]
    assert (request.path, request.headers["X-Key"]) == (f"/in?key={SECRET}", SECRET)
    assert request.headers["Authorization"].startswith("Basic ")
    assert SECRET not in running.log


def test_tls_needs_a_trusted_certificate_for_that_host(agent, receiver, tool, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [tool("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = receiver(tls=tls).start()

    other_name = server.url.replace("127.0.0.1", "localhost")
    for flags in ([server.url], [other_name, "--ca-file", certificate]):
        with agent("--push-pyroscope", *flags) as running:
            running.wait_for_log("certificate.*will try again")
    assert not server.requests
    with agent("--push-pyroscope", server.url, "--ca-file", certificate) as running:
        wait_until(lambda: metric(running, "push_sent_requests_total"))
    assert server.requests[0].path == "/push.v1.PusherService/Push"
