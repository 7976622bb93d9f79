"""The known chain of shop.Chain, and ways to look for Java's frames in samples."""

import functools
import re

from .pprof import Frame, Samples
from .profiler import Recording
from .server_java import JAVA_SOURCES
from .stacks import holds, share_holding, whole_share

CALL_STUB = "StubRoutines::call_stub"
LEAF = "shop.Chain.leaf(long)"
MAIN = "shop.Chain.main(java.lang.String[])"
CHAIN = {  # each with the comment on the line of its call
    LEAF: None,
    "shop.Chain.inlined(long)": "calls leaf",
    "shop.Chain.outer(long, java.lang.String[])": "calls inlined",
    "shop.Chain.lambda$main$0(java.lang.String[])": "calls outer",
    "shop.Chain$$Lambda.run()": None,
    "shop.Chain.run(java.lang.Runnable, double)": "calls the lambda",
    MAIN: "calls run",
    CALL_STUB: None,
}


@functools.cache
def line_of(source: str, text: str) -> int:
    lines = (JAVA_SOURCES / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def frames_named(samples: Samples, name: str) -> list[Frame]:
    return [frame for sample in samples for frame in sample.frames if frame.name == name]


def callers_of(samples: Samples, pattern: str) -> set[str]:
    return {
        caller
        for sample in samples
        for callee, caller in zip(sample.names, sample.names[1:], strict=False)
        if re.fullmatch(pattern, callee)
    }


def assert_known_chain(run: Recording, samples: Samples) -> Samples:
    """Checks its share, files and lines, and returns the samples that have it."""
    assert share_holding(samples, *CHAIN) > 0.9
    assert whole_share(samples) > 0.97
    assert run.stats["runtime_frames_unnamed"] < 0.02 * run.stats["runtime_frames"]
    chained = samples.where(lambda s: holds(s, *CHAIN))
    for name, comment in CHAIN.items():
        if comment:
            places = {(frame.file, frame.line) for frame in frames_named(chained, name)}
            assert places == {("shop/Chain.java", line_of("shop/Chain.java", comment))}
    return chained
