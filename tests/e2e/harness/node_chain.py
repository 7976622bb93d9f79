"""What is known of the stacks of tests/workloads/node/chain.js and calls.js."""

from pathlib import Path

from .pprof import Sample, Samples
from .processes import wait_until
from .workloads import SOURCES

SCRIPTS = SOURCES / "node"
INTERPRETED = "[interpreted]"
TIERS = {
    "default": [],
    "interpreted": ["--no-opt", "--no-maglev", "--no-sparkplug"],
    "baseline": ["--no-opt", "--no-maglev", "--always-sparkplug"],
    "maglev": ["--no-opt", "--maglev"],
    "not_inlined": ["--no-maglev", "--no-turbo-inlining"],
}


def line_of(tag: str, script: str = "chain.js") -> int:
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// tag: {tag}"))


LEAF = "größe"
CALLBACK = f"(anonymous node/chain.js:{line_of('callback')}:28)"
CALLERS = [
    ("weigh", line_of("weigh")),
    (CALLBACK, line_of("callback")),
    ("sort", line_of("callback")),
    ("shop.inner", line_of("inner")),
    ("中間", line_of("middle")),
    ("outer", line_of("outer")),
    ("run", line_of("run")),
    ("(anonymous node/chain.js:1:1)", line_of("top")),
]


def in_script(sample: Sample, script: str) -> list[tuple[str, int]]:
    return [(f.name, f.line) for f in sample.frames if f.file == str(SCRIPTS / script)]


def is_in_chain(sample: Sample) -> bool:
    frames = in_script(sample, "chain.js")
    leaves = [name for name, _ in frames[: -len(CALLERS)]]
    return frames[-len(CALLERS) :] == CALLERS and leaves in ([LEAF], ["mix", LEAF])


def is_running(sample: Sample) -> bool:
    """The threads name themselves while they run the chain, so a broken stack counts too."""
    return sample.labels["thread_comm"] == "chain"


def wait_for_cpu(pid: int, seconds: float) -> None:
    def used() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    end = used() + seconds
    wait_until(lambda: used() >= end)


def assert_short_calls(samples: Samples, tier: str) -> None:
    """Most of the time of calls.js goes to prologues, epilogues and builtins that have no frame."""
    order = ["first", "second", "third", "fourth"]
    unsure = {"[truncated]", "[anon]", "[unknown]", "Builtins_InterpreterEntryTrampoline"}
    named = samples.under("first").where(lambda s: not unsure & set(s.names))
    print(f"share {named.total / samples.total:.4f} of {samples.total}")
    for sample in named:
        called = [name for name in reversed(sample.names) if name in order]
        assert called == order[: len(called)], sample.names
    assert named.total > 0.8 * samples.total > 100, samples.where(lambda s: s not in named)
    inner = [f for sample in named for f in sample.frames if f.name == "third"]
    assert {f.line for f in inner} <= {0, *range(13, 16)}
    assert inner and (tier != "interpreted" or {f.mapping.path for f in inner} == {INTERPRETED})
