"""The CPython builds to test, and the Python frames of a sample."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from .pprof import Frame, Sample, Samples
from .processes import Child
from .profiler import Profiler, Recording
from .runtimes import versions
from .workloads import SOURCES

LOOP = "_PyEval_EvalFrameDefault"
CHAINS = SOURCES / "chains.py"
SYSTEM = versions("python")["system"]


def pyenv_builds() -> dict[str, str]:
    """Unlike the others, these keep the interpreter in libpython."""
    programs = sorted(Path.home().glob(".pyenv/versions/3.*/bin/python3"))
    return {f"pyenv-{program.parts[-3]}": str(program) for program in programs}


def ask(python: str, expression: str) -> str:
    script = f"import sys, sysconfig; print({expression})"
    return subprocess.check_output([python, "-c", script], text=True).strip()


def minor_of(python: str) -> int:
    return int(ask(python, "sys.version_info[1]"))


def is_free_threaded(python: str) -> bool:
    return ask(python, "sysconfig.get_config_var('Py_GIL_DISABLED')") == "1"


def supported() -> dict[str, str]:
    found = versions("python")
    if len(found) > 1:
        found |= {name: path for name, path in pyenv_builds().items() if minor_of(path) >= 8}
    return found


PYTHONS = supported()


def is_python(frame: Frame) -> bool:
    return frame.mapping is not None and frame.mapping.path == "[interpreted]"


def calls(sample: Sample) -> list[str]:
    """Python's functions, the outermost first."""
    return [frame.name for frame in reversed(sample.frames) if is_python(frame)]


def runs(sample: Sample) -> list[list[str]]:
    """Those of each call of the loop, from the outermost."""
    found = []
    for frame in reversed(sample.frames):
        if frame.name.startswith(LOOP):
            found.append([])
        elif is_python(frame) and found:
            found[-1].append(frame.name)
    return found


def share(samples: Samples, test: Callable[[Sample], object]) -> float:
    assert samples.total > 50, samples
    return samples.where(test).total / samples.total


def record_scenes(
    cbpfprof: Profiler,
    python: str | Path,
    seconds: float,
    scenes: str,
    *flags: str,
    script: Path = CHAINS,
) -> Recording:
    """The interpreter has started before sampling does, so only the scenes are sampled."""
    child = Child(python, *flags, script, seconds, *scenes.split())
    try:
        child.at_gate()
        with cbpfprof.recording("-p", child.pid) as run:
            child.finish()
    finally:
        child.stop()
        if "perf" in flags:
            Path(f"/tmp/perf-{child.pid}.map").unlink(missing_ok=True)
    return run
