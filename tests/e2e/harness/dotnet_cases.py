"""What the profiles of tests/workloads/dotnet/Cases.cs have to show, on any architecture."""

import functools
import re

from .dotnet import DOTNET_SOURCES
from .pprof import Sample, Samples
from .stacks import TRUNCATED, holds, share_holding, whole_share

LEAF = "Shop.Cart.Leaf(long)"
PICK = "Shop.Shelf<T>+Row.Pick<U>(System.Collections.Generic.List<T>, ref long, double[,], U)"
REPEAT = "Shop.Phase.Repeat(System.Action, double)"
MAIN = "Shop.Cases.Main(string[])"
SORTER = "System.Collections.Generic.GenericArraySortHelper<T>"
SORT = f"{SORTER}.Sort(System.Span<T>, System.Collections.Generic.IComparer<T>)"
CHAIN = {  # each with its file, and the comment on the line of its call
    LEAF: None,
    "Shop.Cart.Frameless(long)": ("Chain.cs", "calls Leaf"),
    PICK: ("Chain.cs", "calls Frameless"),
    "Shop.Cart.Order(int)": ("Chain.cs", "calls Pick"),
    "Shop.Chain.Run()": ("Chain.cs", "calls Order"),
    REPEAT: ("Phase.cs", "calls the work"),
    "Shop.Phase.Measure(System.Action, double)": ("Phase.cs", "repeats"),
    MAIN: ("Cases.cs", "measures"),
}
NO_TIERING = "DOTNET_TC_CallCounting=0"  # each method keeps its first code
TIERS = {
    "default": [],
    "unoptimized": [NO_TIERING],
    "optimized": ["DOTNET_TieredCompilation=0"],
}


@functools.cache
def line_of(source: str, text: str) -> int:
    lines = (DOTNET_SOURCES / source).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"// {text}")]
    return number


def places_of(samples: Samples, name: str) -> set[tuple[str, int]]:
    return {(f.file, f.line) for sample in samples for f in sample.frames if f.name == name}


def callers_of(samples: Samples, pattern: str) -> set[str]:
    return {
        caller
        for sample in samples
        for callee, caller in zip(sample.names, sample.names[1:], strict=False)
        if re.fullmatch(pattern, callee)
    } - {TRUNCATED}


def unnamed_share(samples: Samples) -> float:
    unnamed = re.compile(r"\[anon\]|\[unknown\]|.*\.dll\+0x.*")
    return samples.where(lambda s: any(map(unnamed.fullmatch, s.names))).total / samples.total


def assert_chain_has_lines(samples: Samples, *, has_every_line: bool) -> None:
    chained = samples.where(lambda s: holds(s, *CHAIN))
    for name, place in list(CHAIN.items())[1:]:
        path = str(DOTNET_SOURCES / place[0])
        # Optimized code has no record of some calls.
        allowed = {(path, line_of(*place))} | (set() if has_every_line else {(path, 0)})
        assert set() < places_of(chained, name) <= allowed
    body = range(line_of("Chain.cs", "Leaf starts"), line_of("Chain.cs", "Leaf ends"))
    assert set() < {line for _, line in places_of(chained, LEAF)} - {0} <= set(body)


def assert_loop_is_one_frame(samples: Samples) -> None:
    assert share_holding(samples, "Shop.Cases.Loop(double)", MAIN) > 0.95
    assert callers_of(samples, r"Shop\.Cases\.Loop.*") == {MAIN}
    assert callers_of(samples, re.escape(LEAF)) == {"Shop.Cases.Loop(double)"}


def assert_dispatch_skips_no_caller(samples: Samples) -> None:
    tiny, dispatch = "Shop.Cases.Tiny(Shop.IPriced, long)", "Shop.Cases.Dispatch()"
    assert whole_share(samples) > 0.97
    assert share_holding(samples, dispatch, REPEAT) > 0.9
    assert callers_of(samples, r"Shop\.\w+\.Price\(long\)") == {tiny}
    assert callers_of(samples, re.escape(tiny)) == {dispatch}
    assert callers_of(samples, re.escape(dispatch)) == {REPEAT}
    assert samples.where(lambda s: holds(s, "[stub]", tiny)).total > 0


def assert_runtime_is_walked(samples: Samples, runtime_file: str) -> None:
    def in_runtime(sample: Sample) -> bool:
        return any(f.mapping and f.mapping.path.endswith(runtime_file) for f in sample.frames[:3])

    assert whole_share(samples) > 0.95
    assert unnamed_share(samples) < 0.02
    called_back = samples.under("Shop.Cases.Compare(int*, int*)")
    assert share_holding(called_back, "Shop.Cases.Native()", REPEAT) > 0.95
    allocating = samples.under("Shop.Cases.Allocate()", MAIN)
    assert allocating.where(lambda s: in_runtime(s)).total > 50
    # A handler runs on top of the frames that have thrown.
    handling = samples.under(LEAF, "Shop.Cases.Throw()")
    assert share_holding(handling, "Shop.Cases.Fail()", "Shop.Cases.Throw()", REPEAT) > 0.95
