"""What the agent pushes to: Pyroscope, the collector's decoder, and a server with faults."""

import contextlib
import ctypes
import gzip
import json
import os
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .pprof import Profile, Samples, _Message
from .processes import Child

PATIENCE_S = 60
CLONE_NEWNET = 0x40000000
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def own_network() -> Iterator[None]:
    """Gives this thread, and what it starts, a network that is only loopback."""
    libc = ctypes.CDLL(None)
    outer = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        assert libc.unshare(CLONE_NEWNET) == 0
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        yield
    finally:
        assert libc.setns(outer, CLONE_NEWNET) == 0
        os.close(outer)


class Pyroscope:
    """Takes fixed ports, so it needs own_network()."""

    url = "http://127.0.0.1:4040"
    ADDRESS_FLAGS = (
        "server.http-listen-address",
        "server.grpc-listen-address",
        "memberlist.bind-addr",
        "memberlist.advertise-addr",
        "compactor.ring.instance-addr",
        "distributor.ring.instance-addr",
        "ingester.lifecycler.addr",
        "overrides-exporter.ring.instance-addr",
        "query-frontend.instance-addr",
        "query-scheduler.ring.instance-addr",
        "segment-writer.lifecycler.addr",
        "store-gateway.sharding-ring.instance-addr",
    )

    CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"

    def __init__(self, program: str, folder: Path, storage: str = "v2") -> None:
        """Its limits are the defaults."""
        flags = [f"-{flag}=127.0.0.1" for flag in self.ADDRESS_FLAGS]
        flags += ["-usage-stats.enabled=false", "-self-profiling.disable-push=true"]
        # The default, which reads both architectures, is slow to notice a first profile.
        flags += [f"-architecture.storage={storage}"]
        flags += ["-write-path=ingester"] if storage == "v1" else []
        parts = ("ingester", "metastore", "segment-writer")
        flags += [f"-{part}.min-ready-duration=0s" for part in parts]
        with (folder / "pyroscope.log").open("wb") as log:
            self.process = Child(program, *flags, cwd=folder, stderr=log)

    def is_ready(self) -> bool:
        assert self.process.poll() is None, "Pyroscope has ended"
        try:
            DIRECT.open(f"{self.url}/ready").close()
        except OSError:
            return False
        return True

    def query(self, method: str, **fields: object) -> Any:
        now_ms = int(time.time() * 1000)
        fields = {"start": now_ms - 600_000, "end": now_ms + 60_000} | fields
        fields.setdefault("profileTypeID", self.CPU)
        url = f"{self.url}/querier.v1.QuerierService/{method}"
        headers = {"Content-Type": "application/json"}
        with DIRECT.open(
            urllib.request.Request(url, json.dumps(fields).encode(), headers)
        ) as reply:
            return json.load(reply)

    def value(self, selector: str, function: str = "total", kind: str = CPU) -> int:
        """The value in and under a function; "total" is the root."""
        graph = self.query("SelectMergeStacktraces", labelSelector=selector, profileTypeID=kind)
        graph = graph["flamegraph"]
        rows = [[int(value) for value in level["values"]] for level in graph["levels"]]
        nodes = [row[at : at + 4] for row in rows for at in range(0, len(row), 4)]
        return sum(total for _, total, _, name in nodes if graph["names"][name] == function)

    def chart(self, selector: str, kind: str, since_ms: int, step_ms: int) -> list[float]:
        """Asks for the average in each step. A point stands for the step before it."""
        reply = self.query(
            "SelectSeries",
            labelSelector=selector,
            profileTypeID=kind,
            start=since_ms + step_ms,
            step=step_ms / 1000,
            aggregation="TIME_SERIES_AGGREGATION_TYPE_AVERAGE",
        )
        return [point["value"] for series in reply["series"] for point in series["points"]]


@dataclass
class OtlpSample:
    resource: dict[str, str]
    attributes: dict[str, str]
    kind: str
    names: list[str]
    frame_types: list[str | None]
    build_ids: set[str]
    count: int


class OtlpRequest:
    """A request as the OpenTelemetry collector reads it."""

    def __init__(self, decoder: Path, packed: bytes) -> None:
        decoded = subprocess.run([decoder], input=packed, stdout=subprocess.PIPE, check=True)
        self.json = json.loads(decoded.stdout)
        self.tables = self.json["dictionary"]
        self.samples = [
            self._sample(resource["resource"], profile, sample)
            for resource in self.json.get("resourceProfiles", [])
            for scope in resource["scopeProfiles"]
            for profile in scope["profiles"]
            for sample in profile["samples"]
        ]

    def _row(self, table: str, index: int) -> Any:
        return self.tables[f"{table}Table"][index]

    def _attributes(self, owner: Any) -> dict[str, str]:
        rows = [self._row("attribute", index) for index in owner.get("attributeIndices", [])]
        return dict(map(self._pair, rows))

    def _pair(self, attribute: Any) -> tuple[str, str]:
        """The collector moves a resource's strings into the table as it prints them."""
        ((kind, value),) = attribute["value"].items()
        text = self._row("string", value) if kind == "stringValueStrindex" else value
        return attribute.get("key") or self._row("string", attribute["keyStrindex"]), text

    def _sample(self, resource: Any, profile: Any, sample: Any) -> OtlpSample:
        stack = self._row("stack", sample.get("stackIndex", 0)).get("locationIndices", [])
        locations = [self._row("location", index) for index in stack]
        lines = [line for location in locations for line in location.get("lines", [])]
        functions = [self._row("function", line["functionIndex"]) for line in lines]
        mappings = [self._row("mapping", row.get("mappingIndex", 0)) for row in locations]
        return OtlpSample(
            dict(map(self._pair, resource.get("attributes", []))),
            self._attributes(sample),
            self._row("string", profile["sampleType"]["typeStrindex"]),
            [self._row("string", function["nameStrindex"]) for function in functions],
            [
                self._attributes(location).get("profile.frame.type")
                for location in locations
                for _ in location.get("lines", [])
            ],
            {value for mapping in mappings for value in self._attributes(mapping).values()},
            int(sample["values"][0]),
        )


@dataclass
class Reply:
    status: int | None = 200  # 0 hangs up, and None never answers
    body: bytes = b""
    retry_after: str = ""


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes
    time: float
    status: int | None = 0

    def pyroscope_samples(self, folder: Path) -> Samples:
        (series,) = _Message(self.body).messages(1)
        packed = self.body[self.body.index(b"\x1f\x8b\x08") :]
        assert len(series.messages(2)) == 1 and gzip.decompress(packed)
        (folder / "pushed.pb.gz").write_bytes(packed)
        return Profile(folder / "pushed.pb.gz").samples


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "FaultyReceiver"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(self.path, self.headers, body, time.monotonic())
        with self.server.lock:
            reply = self.server.answer(len(self.server.requests), request)
            request.status = reply.status
            self.server.requests.append(request)
        if reply.status is None:
            self.server.closing.wait()
        if not reply.status:
            self.close_connection = True
            return
        self.send_response(reply.status)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Location", "/elsewhere")
        if reply.retry_after:
            self.send_header("Retry-After", reply.retry_after)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, *_: object) -> None:
        pass


class FaultyReceiver(ThreadingHTTPServer):
    """Answers request number N by `answer(N, request)`. Refuses connections until start()."""

    def __init__(
        self,
        answer: Callable[[int, Request], Reply],
        tls: ssl.SSLContext | None = None,
        port: int = 0,
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler, bind_and_activate=False)
        self.server_bind()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests: list[Request] = []
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self.serve_forever, args=(0.02,))

    def start(self) -> "FaultyReceiver":
        self.server_activate()
        self.thread.start()
        return self

    def stop(self) -> None:
        self.closing.set()
        if self.thread.is_alive():
            self.shutdown()
        self.server_close()

    def times_sent(self, number: int) -> int:
        return sum(request.body == self.requests[number].body for request in self.requests)
