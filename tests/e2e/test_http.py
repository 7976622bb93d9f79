"""The agent's HTTP routes, and the real clients that use them."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

from harness.agent import PATIENCE_S, Agent
from harness.pprof import Profile
from harness.processes import wait_until
from harness.workloads import ROOT

LIVE = "/debug/pprof/profile"
STORED = "/api/v1/profile"
TOKEN = "s3cret-Token_42"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Server(Agent):
    def __init__(self, folder, *flags, listen="127.0.0.1:0", **options):
        super().__init__(folder, "--listen", listen, "-F", 499, *flags, **options)
        self.folder = folder

    def get(self, path, headers=None, method="GET"):
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=90)) as client:
            client.request(method, path, headers=headers or {})
            reply = client.getresponse()
            reply.body = reply.read()
            return reply

    def profile(self, path):
        reply = self.get(path)
        assert reply.status == 200, reply.body
        with tempfile.NamedTemporaryFile(dir=self.folder) as file:
            Path(file.name).write_bytes(reply.body)
            return Profile(file.name)

    def wait_for_metric(self, name, test):
        wait_until(lambda: test(self.metrics()[name]))

    def send(self, data):
        host, port = self.address.rsplit(":", 1)
        client = socket.create_connection((host, int(port)), timeout=PATIENCE_S)
        client.sendall(data)
        return client

    def ask(self, path):
        return self.send(f"GET {path} HTTP/1.0\r\n\r\n".encode())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    with Server(folder, "--store", folder / "store", "--interval", "300ms") as server:
        yield server
        server.stop()


@pytest.fixture
def spinner(spawn, workload):
    def start(name, ms=600_000):
        return spawn(workload("spin", f"-DHOT={name}"), ms).at_gate()

    return start


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n\r\n")
    return path


@pytest.fixture
def private_network(privileged, spawn, tool):
    """A command prefix that enters a network namespace with nothing but loopback."""
    script = f"{tool('ip')} link set lo up && echo ready && read -r _"
    holder = spawn("unshare", "--net", "sh", "-c", script).at_gate()
    return ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


def fetch_in(network, url, **headers):
    """The body, or None where there was no good reply."""
    script = (
        "import sys, urllib.request as u;"
        f"request = u.Request({url!r}, headers={headers!r});"
        "sys.stdout.buffer.write(u.build_opener(u.ProxyHandler({})).open(request).read())"
    )
    result = subprocess.run([*network, sys.executable, "-c", script], capture_output=True)
    return None if result.returncode else result.stdout


def test_overlapping_requests_each_get_their_own_seconds(tmp_path, spinner):
    before, during, late = (spinner(name, 100) for name in ("before", "during", "late"))
    with Server(tmp_path, "--interval", "1h") as server, ThreadPoolExecutor() as pool:
        before.finish()
        asked_ns = time.time_ns()
        long = pool.submit(server.profile, f"{LIVE}?seconds=2")
        server.wait_for_metric("http_profile_requests", lambda count: count == 1)
        during.finish()
        during_end_ns = time.time_ns()
        short = server.profile(f"{LIVE}?seconds=0.3")
        late.finish()
        late_end_ns = time.time_ns()
        long = long.result()

    assert asked_ns <= long.time_ns < during_end_ns <= short.time_ns
    assert 1.99e9 <= long.duration_ns < 3e9
    assert 0.29e9 <= short.duration_ns < 1.3e9
    assert not long.samples.under("before")
    assert not any(short.samples.under(name) for name in ("before", "during", "late"))
    for name, end_ns in (("during", during_end_ns), ("late", late_end_ns)):
        if end_ns < long.time_ns + long.duration_ns:
            assert 25 <= long.samples.under(name).total <= 100


def test_filters_and_formats_are_parameters(shared, spinner):
    wanted, other = spinner("wanted"), spinner("other")
    wanted.release()
    other.release()
    queries = ["focus=%5Ewanted%24", "ignore=other", f"pid={wanted.pid}", f"label=pid={wanted.pid}"]
    with ThreadPoolExecutor(8) as pool:
        folded = pool.submit(shared.get, f"{LIVE}?seconds=0.7&format=folded")
        for profile in pool.map(shared.profile, [f"{LIVE}?seconds=0.7&{q}" for q in queries]):
            assert profile.samples.under("wanted")
            assert not profile.samples.under("other")
            assert profile.duration_ns >= 0.69e9
    assert re.search(rb";main;other \d+\n", folded.result().body)
    assert folded.result().getheader("Content-Type").startswith("text/plain")


def test_a_stored_range_is_merged(shared, spinner):
    spinner("stored", 300).finish()
    written = shared.metrics()["store_intervals_written_total"]
    shared.wait_for_metric("store_intervals_written_total", lambda count: count >= written + 3)
    profile = shared.profile(f"{STORED}?from=-1m&to=now&focus=%5Estored%24")
    assert profile.samples.share("stored") == 1
    assert 100 <= profile.samples.total <= 225
    assert b";main;stored " in shared.get(f"{STORED}?format=folded").body
    assert not shared.profile(f"{STORED}?comm=nothing-has-this-name").samples


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        (f"{LIVE}?seconds=0", 400, "seconds"),
        (f"{LIVE}?seconds=soon", 400, "seconds"),
        (f"{LIVE}?seconds=3601", 400, "at most 3600"),
        (f"{LIVE}?from=-1m", 400, "from: no such parameter"),
        (f"{LIVE}?format=gif", 400, "pprof folded"),
        (f"{LIVE}?seconds=3600&focus=(", 400, "focus"),
        (f"{LIVE}?focus=a%00b", 400, "NAME=VALUE"),
        (f"{LIVE}?format=%1b%0a", 400, '"??" is not'),
        pytest.param(f"{LIVE}?focus={'a' * 1025}", 400, "longer than 1024", id="long"),
        pytest.param(f"{LIVE}?{'&'.join(['pid=1'] * 17)}", 400, "16 filters", id="many"),
        (f"{STORED}?from=yesteryear", 400, "from"),
        (f"{STORED}?from=now&to=-1h", 400, "later"),
        (f"{STORED}?pid=x", 400, "pid"),
        (f"{STORED}?from=-3h&to=-2h", 404, "no interval"),
        ("/debug/pprof/goroutine", 404, "no such route"),
    ],
)
def test_a_bad_request_gets_one_line_that_says_why(shared, path, status, words):
    reply = shared.get(path)
    assert reply.status == status
    assert words in reply.body.decode()
    assert reply.body.count(b"\n") == 1


def test_a_costly_expression_never_reaches_the_agent_itself(shared):
    before = shared.metrics()['memory_bytes{part="agent"}']
    reply = shared.get(f"{STORED}?" + urlencode({"focus": "((a{1000}){1000}){1000}"}))
    assert reply.status in (400, 500)
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{shared.pid}/status").read_text())[0]
    assert int(peak_kib) * 1024 < before + (100 << 20)


def test_only_get_and_head_are_served(shared):
    assert LIVE.encode() in shared.get("/").body
    assert shared.get("/healthz", method="POST").status == 405
    with shared.send(b"HEAD /metrics HTTP/1.0\r\n\r\n") as client:
        reply = client.makefile("rb").read()
    assert b" 200 " in reply
    assert reply.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("LOCALHOST:9", 200),
        ("[::1]", 200),
        ("[::1]:80", 200),
        ("example.test", 403),
        ("localhost.example.test", 403),
        ("127.0.0.1.example.test:80", 403),
    ],
)
def test_on_loopback_the_host_must_be_loopback(shared, host, status):
    assert shared.get("/metrics", {"Host": host}).status == status


def test_oversized_requests_are_refused(shared):
    assert shared.get("/healthz", {"Padding": "x" * 17_000}).status in (400, 413)
    assert shared.get("/healthz", {"Content-Length": "1000000"}).status == 413
    chunked = b"GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    with shared.send(chunked) as client, pytest.raises(ConnectionError):
        client.sendall(b"1" * (64 << 20))


def test_slow_and_silent_clients_lock_nobody_out(shared):
    dropped = shared.metrics()["http_dropped_connections_total"]
    with contextlib.ExitStack() as clients:
        for _ in range(100):
            clients.enter_context(shared.send(b""))
        slow = clients.enter_context(shared.send(b"GET / HTTP/1.1\r\nPadding: "))
        assert shared.get("/healthz").body == b"ok\n"
        assert shared.metrics()["http_connections"] <= 64
        with pytest.raises(ConnectionError):
            wait_until(lambda: not slow.send(b"x"))
        shared.wait_for_metric("http_connections", lambda count: count == 1)
    assert shared.metrics()["http_dropped_connections_total"] == dropped + 101


def test_a_client_that_leaves_early_holds_nothing_and_is_not_counted_as_dropped(tmp_path):
    with Server(tmp_path) as server:
        for start in (b"", b"GET / HT", b"nonsense\r\n\r\n") * 5:
            server.send(start).close()
        server.wait_for_metric("http_connections", lambda count: count == 1)
        assert server.metrics()["http_dropped_connections_total"] == 0
        with server.send(b"GET /healthz HTTP/1.1\r\n\r\n") as client:
            client.shutdown(socket.SHUT_WR)
            assert b" 200 " in client.recv(100)


def test_requests_are_limited_and_a_hang_up_frees_one(tmp_path):
    with Server(tmp_path) as server:
        assert server.get(STORED).status == 404
        with contextlib.ExitStack() as clients:
            for _ in range(16):
                clients.enter_context(server.ask(f"{LIVE}?seconds=600&focus=x"))
            server.wait_for_metric("http_profile_requests", lambda count: count == 16)
            assert b"being made already" in server.get(f"{LIVE}?seconds=1").body
        server.wait_for_metric("http_profile_requests", lambda count: count == 0)
        server.wait_for_metric("http_query_jobs", lambda count: count == 0)

        def ask_and_leave():
            with server.ask(f"{LIVE}?seconds=600") as client:
                client.shutdown(socket.SHUT_WR)
                return client.makefile("rb").read()

        refusal = next(filter(None, (ask_and_leave() for _ in range(100))))
        assert re.search(rb" 429 .*Retry-After: 1.*too often", refusal, re.DOTALL)

        time.sleep(0.5)
        with server.ask(f"{LIVE}?seconds=600"):
            server.wait_for_metric("http_profile_requests", lambda count: count == 1)
            server.stop()


def test_the_token_guards_all_but_health_and_is_read_again(tmp_path, token_file):
    def basic(login):
        return "Basic " + base64.b64encode(login.encode()).decode()

    with Server(tmp_path, "--token-file", token_file) as server:
        heaps = ("/debug/pprof/heap", "/debug/pprof/allocs")
        for path in ("/", "/metrics", LIVE, STORED, *heaps, "/nothing"):
            assert server.get(path).status == 401
        for path in ("/healthz", "/readyz"):
            assert server.get(path).body == b"ok\n"
        wrong = [f"Bearer {guess}" for guess in ("", TOKEN[:-1], TOKEN * 2, TOKEN.lower())]
        for header in (*wrong, TOKEN, basic(TOKEN), basic(f"{TOKEN}:"), "Basic !"):
            assert server.get("/", {"Authorization": header}).status == 401, header
        for header in (f"bearer  {TOKEN}", basic(f":{TOKEN}"), basic(f"x:{TOKEN}")):
            assert server.get("/", {"Authorization": header}).status == 200, header

        token_file.write_text("\n")
        assert "is empty" in server.reload()
        assert TOKEN.encode() not in server.get("/metrics", BEARER).body
        assert [server.get("/", headers).status for headers in ({}, BEARER)] == [401, 200]
        token_file.write_text("another\n")
        assert "reloaded" in server.reload()
        assert server.get("/", BEARER).status == 401
        assert server.get("/", {"Authorization": "Bearer another"}).status == 200
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("0.0.0.0:0", "--no-token"),
        (":0", "--no-token"),
        ("[::]:0", "--no-token"),
        ("7071", "ADDR:PORT"),
        ("127.0.0.1:65536", "ADDR:PORT"),
        ("::1:80", "ADDR:PORT"),
    ],
)
def test_a_bad_or_exposed_address_is_wrong_usage(cbpfprof, private_network, address, words):
    result = cbpfprof.run("agent", "--listen", address, prefix=private_network)
    assert result.returncode == 2
    assert words in result.stderr


def test_a_reload_cannot_take_the_token_from_an_open_address(tmp_path, private_network, token_file):
    config = tmp_path / "config.yaml"
    config.write_text(f"listen: ':7071'\ntoken-file: {token_file}\n")
    url = "http://127.0.0.1:7071/"
    with Agent(tmp_path, "--config", config, prefix=private_network) as agent:
        config.write_text("listen: 127.0.0.1:7071\n")
        assert "reload failed" in agent.reload()
        assert not fetch_in(private_network, url)
        assert fetch_in(private_network, url, Host="node.test", **BEARER)
        config.write_text("listen: ':7071'\nno-token: true\n")
        assert "reloaded" in agent.reload()
        assert fetch_in(private_network, url)


def test_ipv6_is_served_and_a_taken_port_is_an_error(tmp_path, cbpfprof):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6 address")
    with Server(tmp_path, listen="[::1]:0") as server:
        assert server.get("/readyz").status == 200
        assert server.get("/", {"Host": "example.test"}).status == 403
        result = cbpfprof.run("agent", "--listen", server.address)
        assert result.returncode == 1
        assert f"cannot listen on {server.address}: Address already in use" in result.stderr


def test_metrics_have_every_reason_and_our_true_cost(shared, spinner):
    spinner("counted", 100).finish()
    shared.profile(f"{LIVE}?seconds=0.1")
    metrics = shared.metrics()
    table = (ROOT / "bpf/abi/reasons.h").read_text()
    reasons = re.findall(r'(?:lost|truncated)_total{reason="(\w+)"} ', " ".join(metrics) + " ")
    assert reasons == re.findall(r'X\(\w+, "(\w+)"', table)
    stored, whole = metrics["samples_stored_total"], metrics["stacks_whole_total"]
    assert metrics["samples_taken_total"] >= stored >= 25
    assert stored == whole + sum(v for k, v in metrics.items() if k.startswith("stacks_truncated"))
    assert metrics["whole_stack_ratio"] == pytest.approx(whole / stored)
    pages = int(Path(f"/proc/{shared.pid}/statm").read_text().split()[1])
    resident = pages * os.sysconf("SC_PAGESIZE")
    assert metrics['memory_bytes{part="agent"}'] == pytest.approx(resident, rel=0.5)
    assert metrics['memory_bytes{part="bpf"}'] > 0
    assert metrics['cpu_seconds_total{part="agent"}'] > 0
    assert metrics['cpu_seconds_total{part="workers"}'] > 0


def test_promtool_accepts_the_metrics(tmp_path, tool):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        flags = ["--store", tmp_path / "store", "--push-pyroscope", url, "--push-otlp", url]
        with Server(tmp_path, *flags, "--pod-logs", tmp_path) as server:
            text = server.get("/metrics").body
    for name in (b'push_queue_bytes{receiver="otlp"}', b"store_bytes ", b"pod_containers "):
        assert b"\ncbpfprof_" + name in text
    result = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_go_tool_pprof_fetches_with_the_token_as_password(tmp_path, tool, token_file, spinner):
    with Server(tmp_path, "--token-file", token_file) as server:
        spinner("fetched").release()
        url = f"http://x:{TOKEN}@{server.address}{LIVE}"
        result = subprocess.run(
            [tool("go"), "tool", "pprof", "-top", "-seconds", "1", url],
            env=os.environ | {"PPROF_TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stderr
    assert re.search(r"% +fetched$", result.stdout, re.MULTILINE)


PARCA_CONFIG = """
object_storage:
  bucket: {type: FILESYSTEM, config: {directory: ./data}}
scrape_configs:
  - job_name: cbpfprof
    scrape_interval: 1s
    authorization: {credentials: %s}
    static_configs: [{targets: ["127.0.0.1:7071"]}]
    profiling_config:
      pprof_config:
        memory: {enabled: false}
        block: {enabled: false}
        goroutine: {enabled: false}
        mutex: {enabled: false}
"""


def test_parca_scrapes_and_gives_the_function_back(
    tmp_path, tool, private_network, token_file, spawn, spinner
):
    (tmp_path / "parca.yaml").write_text(PARCA_CONFIG % TOKEN)
    command = [*private_network, tool("parca"), "--http-address=127.0.0.1:7070"]
    command += ["--debuginfod-upstream-servers=", f"--debuginfo-cache-dir={tmp_path}"]
    query = {
        "mode": "MODE_MERGE",
        "report_type": "REPORT_TYPE_PPROF",
        "merge.query": 'process_cpu:samples:count:cpu:nanoseconds:delta{job="cbpfprof"}',
        "merge.start": time.strftime("%FT%TZ", time.gmtime(time.time() - 60)),
        "merge.end": time.strftime("%FT%TZ", time.gmtime(time.time() + 600)),
    }

    def is_in_parca():
        time.sleep(0.3)
        url = f"http://127.0.0.1:7070/api/profiles/query?{urlencode(query)}"
        packed = json.loads(fetch_in(private_network, url) or "{}").get("pprof")
        return packed and b"scraped_function" in gzip.decompress(base64.b64decode(packed))

    flags = ["--token-file", token_file]
    with Server(tmp_path, *flags, listen="127.0.0.1:7071", prefix=private_network):
        spinner("scraped_function").release()
        spawn(*command, cwd=tmp_path)
        wait_until(is_in_parca)
