"""Whether the streaming codec pays, for each table of pprof that does not go through protobuf-c.

The file is the recording of the store's benchmark. Each time is the least CPU time of 9 rounds.
"""

import gzip
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.drivers import link_driver

from ._common import PROGRAM, Figure, Unavailable
from .store import record


def measure(folder: Path) -> Iterator[Figure]:
    if not (PROGRAM.parent / "obj").is_dir():
        raise Unavailable(f"{PROGRAM.parent} holds no objects")
    plain = folder / "plain.pb"
    plain.write_bytes(gzip.decompress(record(folder).read_bytes()))
    lines = subprocess.check_output([link_driver("protobuf", PROGRAM, folder), plain]).splitlines()
    ms = {(task, codec): time for task, codec, time in map(json.loads, lines)}
    for task in (task for task, codec in ms if codec == "protobuf-c"):
        ours, theirs = ms[task, "streaming"], ms[task, "protobuf-c"]
        yield Figure(f"{task}: streaming / protobuf-c", "x", [ours / theirs], goal=1)
        if task.startswith("reading"):
            saved = 100 * (theirs - ours) / ms["the file", "streaming"]
            yield Figure(f"{task}: protobuf-c would add to the file's time", "%", [saved])
