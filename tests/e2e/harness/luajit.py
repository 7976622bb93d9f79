"""What the LuaJIT workloads are known to do, on any architecture."""

import re

from .pprof import Sample, Samples
from .workloads import SOURCES

SCRIPTS = SOURCES / "luajit"
MODES = {"interpreter": "-joff", "traces": "-jon"}
LIBM = re.compile(r"__(sin|cos)_|^(sin|cos)(f\d+x?)?$")


def line_of(script: str, tag: str) -> int:
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"-- tag: {tag}"))


def at(function: str, tag: str, script: str = "chain.lua") -> tuple[str, str, int]:
    return function, str(SCRIPTS / script), line_of(script, tag)


CALLERS = [
    at("order", "order", "shop.lua"),
    at("__index", "index"),
    at("inner", "inner"),
    at("compare", "compare"),
    ("table.sort", "", 0),
    at("middle", "middle"),
    ("pcall", "", 0),
    at("outer", "outer"),
    at(f"{{function:chain.lua:{line_of('chain.lua', 'task starts')}}}", "task"),
    ("coroutine.resume", "", 0),
    at("{file:chain.lua}", "main"),
    ("{C function}", "", 0),
]

# By a frame that tells the way, what follows `run` in places.lua.
PLACES = {
    "in_libm": r"in_libm( math\.sin)?",
    "in_ffi": r"in_ffi( __call| __index)?",
    "in_callback": r"in_callback( __index| __call( qsort_r( compare( spin)?)?)?)?",
    "in_c": r"in_c( string\.find)?",
    "in_collector": r"in_collector",
    "in_coroutine": r"in_coroutine( \{coroutine\.wrap\}( nested( spin| coroutine\.yield)?)?)?",
    "in_handler": r"in_handler( xpcall( fail( handler( spin)?)?)?)?",
    "in_depth": r"in_depth( descend){0,301}|in_depth( descend){301} spin",
}


def lua_frames(sample: Sample) -> list[tuple[str, str, int]]:
    own = [f for f in sample.frames if f.mapping and f.mapping.path in ("[interpreted]", "//anon")]
    return [(frame.name, frame.file, frame.line) for frame in own if frame.name != "[anon]"]


def lua_names(sample: Sample) -> list[str]:
    return [name for name, _, _ in lua_frames(sample)]


def is_whole(sample: Sample) -> bool:
    return "[truncated]" not in sample.names


def walked(samples: Samples) -> Samples:
    """Without a process's first samples, which come before the walker or the tables are ready."""
    return samples.where(lambda s: lua_names(s) and "_start" in s.names)


def check_chain(samples: Samples, mode: str, least_share: float) -> None:
    """For chain.lua."""
    chain = samples.where(lambda s: lua_names(s)[:1] == ["weigh"] and lua_frames(s)[1:] == CALLERS)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    assert chain.total >= least_share * samples.where(lua_names).total > 0, samples
    assert chain.total >= 0.5 * samples.total, samples

    leaf = at("weigh", "weigh", "shop.lua")
    leaf = leaf if mode == "interpreter" else (*leaf[:2], 0)
    assert chain.where(lambda s: lua_frames(s)[0] == leaf).total >= least_share * chain.total

    order = ["compare", "table.sort", "{file:chain.lua}", "lua_pcall", "{C function}", "lua_cpcall"]
    for sample in chain.where(is_whole):
        names = sample.user_names
        assert [name for name in names if name in order] == order, names
        assert names.index("table.sort") - names.index("compare") > 1, "C code lies between"
        assert names[names.index("{file:chain.lua}") + 1] == "lua_pcall"
    assert walked(chain).where(is_whole).total >= 0.99 * walked(chain).total > 0, chain


def outline(sample: Sample) -> str:
    """Lua's frames and `qsort_r`, from the root. A trace's doubts about its leaf are left out."""
    shown = {*lua_names(sample), "qsort_r"}
    names = [name for name in reversed(sample.names) if name in shown]
    return " ".join(name for name in names if name != "[unknown]" and "[guess]" not in name)


def check_places(samples: Samples) -> None:
    """For places.lua."""
    for place, pattern in PLACES.items():
        own = walked(samples).where(lambda s, place=place: place in lua_names(s))
        whole = own.where(is_whole)
        assert whole.total >= 0.9 * own.total > 0, (place, own)
        for sample in whole:
            assert re.fullmatch(f".* {{file:places.lua}} run ({pattern})", outline(sample))

    in_libm = samples.where(lambda s: lua_names(s) and any(map(LIBM.search, s.user_names)))
    assert in_libm.where(is_whole) == in_libm.where(is_whole).under("in_libm")
    assert in_libm.under("in_libm").total >= 0.9 * in_libm.total > 0, in_libm


def check_inlined(samples: Samples) -> None:
    """For inlined.lua. `fill` has a snapshot on either side of its call, and `scan` may not."""
    in_loop = walked(samples).under("loop")
    filling = in_loop.under("swab")
    truth = [("fill", str(SCRIPTS / "inlined.lua"), 0), at("loop", "fill", "inlined.lua")]
    assert filling.where(lambda s: lua_frames(s)[:2] == truth).total >= 0.9 * filling.total > 0
    assert not filling.under("scan")

    scanning = in_loop.under("memfrob")
    marked = scanning.where(lambda s: re.fullmatch(r"scan|\w+ \[guess]", lua_names(s)[0]))
    assert marked.total >= 0.9 * scanning.total > 0, scanning
    assert not scanning.under("fill")
