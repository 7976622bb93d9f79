"""What several of the tests in a guest need."""

import platform
import re
from pathlib import Path

from harness.pprof import Profile, Samples
from harness.profiler import Profiler

KERNEL = tuple(int(number) for number in platform.release().split(".")[:2])
READS_ZEROS = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]


def stored(cbpfprof: Profiler, store: object = "store", start: str = "-1h") -> Samples:
    result = cbpfprof.run("query", "--store", store, "--from", start, "--pprof", "query.pb.gz")
    assert result.returncode == 0, result.stderr
    return Profile(cbpfprof.folder / "query.pb.gz").samples


def capabilities(pid: int) -> int:
    return int(re.findall(r"CapPrm:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[0], 16)


def findings(output: str, verdict: str) -> dict[str, str]:
    """doctor's checks with this verdict, and their text with its fix."""
    return dict(re.findall(rf"^{verdict} +(.+?)  +(.*(?:\n +fix: .*)?)", output, re.M))
