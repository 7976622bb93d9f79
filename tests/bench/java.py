"""How far the shares of Java methods are from those that Java Flight Recorder reports.

Both sample one process at the same time. A method's share is that of the samples in which it is
the innermost Java frame, among the samples of the workload's main thread that have one of its
methods there. The figure is the largest difference, in points.
"""

import json
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness.pprof import Profile
from harness.server_java import compile_java

from ._common import PROGRAM, Figure, Unavailable

ROUNDS = 3
SECONDS = 10
SETTINGS = """<configuration version="2.0"><event name="jdk.ExecutionSample">
<setting name="enabled">true</setting><setting name="period">1 ms</setting>
</event></configuration>"""


def our_counts(path: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for sample in Profile(path).samples:
        if sample.names[0].startswith("shop.Shares."):
            counts[sample.names[0].removeprefix("shop.Shares.").partition("(")[0]] += sample.count
    return counts


def recorder_counts(path: Path) -> Counter[str]:
    command = ["jfr", "print", "--json", "--stack-depth", "1", path]
    events = json.loads(subprocess.check_output(command))["recording"]["events"]
    stacks = [event["values"].get("stackTrace") for event in events]
    methods = [stack["frames"][0]["method"] for stack in stacks if stack]
    return Counter(method["name"] for method in methods if method["type"]["name"] == "shop/Shares")


def largest_gap(folder: Path) -> float:
    java = ["java", "-XX:StartFlightRecording=settings=samples.jfc,filename=samples.jfr"]
    java += ["-cp", folder, "shop.Shares", str(SECONDS)]
    command = [PROGRAM, "-F", "997", "--pprof", "profile.pb.gz", "--", *java]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    ours, theirs = our_counts(folder / "profile.pb.gz"), recorder_counts(folder / "samples.jfr")
    if min(ours.total(), theirs.total()) < 1000:
        raise RuntimeError(f"too few samples: {ours.total()} and {theirs.total()}")
    gaps = [
        abs(ours[name] / ours.total() - theirs[name] / theirs.total()) for name in ours | theirs
    ]
    return 100 * max(gaps)


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("jfr") or not shutil.which("javac"):
        raise Unavailable("no JDK is installed")
    (folder / "samples.jfc").write_text(SETTINGS)
    compile_java(folder, "Shares")
    gaps = [largest_gap(folder) for _ in range(ROUNDS)]
    yield Figure("Java shares against Flight Recorder", "points", gaps, 3, 1)
