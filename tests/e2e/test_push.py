"""Pushing, and OTLP files. What arrives is compared with the same agent's store."""

import gzip
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.cgroups import new_container_id, own_cgroups
from harness.pprof import Profile
from harness.processes import wait_until
from harness.receivers import DIRECT, FaultyReceiver, OtlpRequest, Reply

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
    def query(*flags):
        flags += ("--store", "store", "--from", "-1h", "--pprof", "all.pb.gz")
        result = cbpfprof.run("query", *flags)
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


def test_otlp_follows_the_conventions(cbpfprof, workload, decoder, spawn, tmp_path):
    def resources(path):
        samples = OtlpRequest(decoder, (tmp_path / path).read_bytes()).samples
        found = {tuple(sample.resource.items()) for sample in samples if "hot" in sample.names}
        return {pairs["process.pid"]: pairs for pairs in map(dict, found)}

    program = shutil.copy(workload("spin"), tmp_path / "a-name-of-over-15-bytes")
    (tmp_path / "alias").symlink_to(program)
    with own_cgroups() as cgroups:
        older = spawn(*cgroups.prefix("web"), tmp_path / "alias", 100).at_gate()
        with cbpfprof.recording("--otlp", "out", "-a") as run:
            newer = spawn(*cgroups.prefix("web"), tmp_path / "alias", 100).at_gate()
            lines = Path(f"/proc/{newer.pid}/cgroup").read_text().splitlines()
            older.finish()
            newer.finish()
    for pid in (older.pid, newer.pid):
        resource = resources("out")[str(pid)]
        assert resource["process.executable.name"] == program.name
        assert resource["process.title"] == "alias"
        assert resource["process.linux.cgroup"] in lines
        assert resource["host.name"] == socket.gethostname()

    # A file may come from any machine.
    assert cbpfprof.run("convert", run.path, "--otlp", "again").returncode == 0
    resource.pop("host.name")
    assert resources("again")[str(newer.pid)] == resource


RUNTIMES = {
    "cpython": [sys.executable, "-c", "def busy():\n while True: pass\nbusy()"],
    "php": ["php", "-n", "-r", "function busy() { for (;;); } busy();"],
    "v8js": ["node", "-e", "function busy() { for (;;); } busy()"],
    "jvm": ["java", "Busy.java"],
}
BUSY_JAVA = "class Busy { static long n; static void busy() { for (;;) n++; }"
BUSY_JAVA += "public static void main(String[] words) { busy(); } }"


def test_a_runtimes_frames_have_their_type_after_the_store_and_pprof(
    cbpfprof, decoder, spawn, tool, tmp_path
):
    def types_of_busy(*reader):
        assert cbpfprof.run(*reader, "--otlp", "out").returncode == 0
        found = set()
        for sample in OtlpRequest(decoder, (tmp_path / "out").read_bytes()).samples:
            frames = zip(sample.names, sample.frame_types, strict=True)
            found |= {(sample.resource["process.pid"], t) for name, t in frames if "busy" in name}
        return found

    (tmp_path / "Busy.java").write_text(BUSY_JAVA)
    pids = {k: spawn(tool(c[0]), *c[1:], cwd=tmp_path).pid for k, c in RUNTIMES.items()}
    expected = {(str(pid), kind) for kind, pid in pids.items()}
    flags = ["-p", ",".join(map(str, pids.values())), "-F", 199, "--interval", "200ms"]
    with Agent(tmp_path, *flags, "--store", "store") as running:
        query = ["query", "--store", "store", "--pprof", "all.pb.gz"]
        wait_until(lambda: len({pid for pid, _ in types_of_busy(*query)}) == len(pids))
        running.stop()
    assert types_of_busy(*query) == types_of_busy("convert", "all.pb.gz") == expected
    types_of_busy(*query)
    hosts = OtlpRequest(decoder, (tmp_path / "out").read_bytes()).samples
    assert {sample.resource["host.name"] for sample in hosts} == {socket.gethostname()}


def test_an_otlp_request_has_one_resource_and_one_type(
    receiver, decoder, spawn, workload, stored, tmp_path
):
    server = receiver().start()
    with own_cgroups() as cgroups:
        paths = [f"docker-{new_container_id()}.scope" for _ in range(2)]
        busy = [spawn(*cgroups.prefix(path), workload("spin"), 100).at_gate() for path in paths]
        flags = ["--wall", "-p", ",".join(str(each.pid) for each in busy), "--store", "store"]
        with Agent(tmp_path, *flags, "--push-otlp", server.url, "--node", "n1") as running:
            for each in busy:
                each.finish()
            running.stop()
    totals = Counter()
    for request in server.requests:
        decoded = OtlpRequest(decoder, gzip.decompress(request.body))
        (resource,) = decoded.json["resourceProfiles"]
        assert len(resource["scopeProfiles"][0]["profiles"]) == 1
        for sample in decoded.samples:
            assert sample.resource["host.name"] == "n1"
            totals[sample.kind] += sample.count
    kinds = ["samples", "cpu", "off_cpu", "wall"]
    assert totals == {k: sum(s.values[i] for s in stored()) for i, k in enumerate(kinds)}


def test_otlp_gets_each_stream_with_its_own_samples(agent, receiver, decoder, stored):
    server = receiver().start()
    with agent("--push-otlp", server.url, "--collect", "cpu,off-cpu") as running:
        wait_until(lambda: metric(running, 'stream_samples_total{stream="off-cpu"'))
        running.stop()
    totals = Counter()
    for request in server.requests:
        for sample in OtlpRequest(decoder, gzip.decompress(request.body)).samples:
            totals[sample.kind, "state" in sample.attributes] += sample.count
    waits = stored("--sample-type", "off_cpu")
    assert totals == {
        ("samples", False): stored().total,
        ("off_cpu", True): sum(sample.values[1] for sample in waits),
        ("samples", True): waits.total,
    }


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
    assert {sample.resource["host.name"] for sample in samples} == {socket.gethostname()}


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


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_is_always_put_off_blocks_no_other(agent, receiver, status):
    def answer(number, request):
        return Reply(status if not number or request.body == server.requests[0].body else 200)

    server = receiver(answer).start()
    with agent("--push-pyroscope", server.url) as running:
        wait_until(lambda: metric(running, "push_sent_requests_total") >= 8)
        assert server.times_sent(0) > 1


def test_a_service_that_is_always_put_off_holds_up_no_other(receiver, workload, spawn, tmp_path):
    over_quota = shutil.copy(workload("spin"), tmp_path / "overquota")
    busy = [spawn(program, 600_000).at_gate() for program in (over_quota, workload("spin"))]
    server = receiver(
        lambda _, request: Reply(429 if b"overquota" in request.body else 200)
    ).start()
    flags = ["-p", f"{busy[0].pid},{busy[1].pid}", "-F", 997, "--interval", "200ms"]
    for each in busy:
        each.release()
    with Agent(
        tmp_path, *flags, "--push-pyroscope", server.url, "--listen", "127.0.0.1:0"
    ) as agent:
        wait_until(lambda: metric(agent, "intervals_total") >= 25)
        assert metric(agent, "push_sent_requests_total") >= 20
    assert server.times_sent(next(i for i, r in enumerate(server.requests) if r.status == 429)) > 1


def test_a_request_that_no_burst_can_take_is_halved(receiver, workload, spawn, stored, tmp_path):
    def answer(_, request):
        plain = gzip.decompress(request.body[request.body.index(b"\x1f\x8b\x08") :])
        return Reply(429 if len(plain) > 40_000 else 200)

    server = receiver(answer).start()
    flags = ["--comm", "paths", "-F", 997, "--store", "store", "--listen", "127.0.0.1:0"]
    with Agent(tmp_path, *flags, "--interval", "2s", "--push-pyroscope", server.url) as running:
        spawn(workload("paths"), 300, 12, 200).finish()
        seen = metric(running, "intervals_total")
        wait_until(lambda: metric(running, "intervals_total") > seen + 1)
        wait_until(lambda: not metric(running, "push_queue_requests"))
        running.stop()
    assert 429 in {request.status for request in server.requests}
    assert stacks(accepted(server, tmp_path)) == stacks(stored())


def test_an_older_libcurl_pushes(privileged, receiver, tmp_path):
    folder = os.environ.get("CBPFPROF_OLD_LIBCURL")
    if not folder:
        pytest.skip("needs an older libcurl: run `make test-receivers`")
    server = receiver().start()
    flags = ["--push-pyroscope", server.url, "--interval", "200ms", "-F", 997]
    with Agent(tmp_path, *flags, prefix=["env", f"LD_PRELOAD={folder}/libcurl.so.4"]) as running:
        wait_until(lambda: server.requests or "push to" in running.log)
    assert server.requests, running.log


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
