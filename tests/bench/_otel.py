"""OpenTelemetry's eBPF profiler as a tool: its collector, and a loopback receiver for its reports.

It samples every process unless `pid_namespace_translation` holds it to its own PID namespace, so it
runs in the load's. A version without that setting refuses the configuration and does not start.
"""

import gzip
import json
import queue
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from ._common import Unavailable
from ._tools import NOWHERE, RATE_HZ, Output, Roots, Turn, await_text

COLLECTOR = "otelcol-ebpf-profiler"
POLL_S = 0.3  # it looks at its ring buffer every 250 ms
REPORT_S = 5


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _fields(data: bytes) -> dict[int, list[Any]]:
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, at = (8, at) if tag & 7 == 1 else _varint(data, at)
        fields[tag >> 3].append(data[at : at + number] if tag & 7 else number)
        at += number if tag & 7 else 0
    return fields


def _last_of_packed(data: bytes) -> int:
    value = at = 0
    while at < len(data):
        value, at = _varint(data, at)
    return value


def _roots(request: bytes, paths: dict[str, str]) -> Roots:
    """The numbers are the fields of OTLP's profiles.proto. Its samples of itself are left out."""
    top, roots = _fields(request), Roots()
    tables = _fields(top[2][0])
    for resource in map(_fields, top[1]):
        if COLLECTOR.encode() in resource[1][0]:
            continue
        profiles = (profile for scope in resource[2] for profile in _fields(scope)[2])
        for sample in (_fields(each) for profile in profiles for each in _fields(profile)[2]):
            stack = _fields(tables[7][sum(sample[1])])
            last = stack[1][-1] if stack[1] else 0
            location = _fields(tables[2][last if isinstance(last, int) else _last_of_packed(last)])
            mapping = _fields(tables[1][sum(location[1])])
            path = paths.get(tables[5][sum(mapping[4])].decode())
            offset = sum(location[2]) - sum(mapping[1]) + sum(mapping[3])
            roots[(path, offset) if path else NOWHERE] += sum(map(len, sample[5])) // 8
    return roots


@contextmanager
def _receiver(bodies: queue.Queue[bytes]) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.put(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _configuration(port: int) -> str:
    profiling = {"samples_per_second": RATE_HZ, "pid_namespace_translation": True}
    profiling |= {"reporter_jitter": 0}
    pipeline = {"receivers": ["profiling"], "exporters": ["otlp_http"]}
    return json.dumps(
        {
            "receivers": {"profiling": profiling},
            "exporters": {"otlp_http": {"endpoint": f"http://127.0.0.1:{port}"}},
            "service": {
                "telemetry": {"metrics": {"level": "none"}},
                "pipelines": {"profiles": pipeline},
            },
        }
    )


def otel(turn: Turn) -> Output:
    if subprocess.run(["prlimit", "--memlock=unlimited", "true"], capture_output=True).returncode:
        raise Unavailable("it insists on unlimited locked memory, which needs CAP_SYS_RESOURCE")
    settings, log = turn.folder / "otel.yaml", turn.folder / "otel.log"
    bodies: queue.Queue[bytes] = queue.Queue()
    with _receiver(bodies) as port, log.open("wb") as file:
        settings.write_text(_configuration(port))
        command = ["nsenter", "--target", turn.load.init_pid, "--pid", "--mount", COLLECTOR]
        command += ["--feature-gates=+service.profilesSupport", "--config", settings]
        await_text(turn.meter.start(*command, stderr=file), log, "Everything is ready")
        turn.sample()
        # It drops what it holds when it is ended, so the last samples need its next report.
        time.sleep(POLL_S)
        reports = [bodies.get() for _ in range(bodies.qsize())]
        with suppress(queue.Empty):
            reports.append(bodies.get(timeout=REPORT_S + 1))
        turn.meter.look()
    paths = {Path(path).name: path for *_, path in turn.load.code()}
    roots = sum((_roots(gzip.decompress(report), paths) for report in reports), Roots())
    return Output(sum(map(len, reports)), roots)
