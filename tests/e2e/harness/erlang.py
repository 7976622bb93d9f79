"""The Erlang workloads, and what their stacks have to be on any architecture."""

import re
import subprocess
from pathlib import Path

from .pprof import Sample, Samples
from .workloads import SOURCES

MODULES = SOURCES / "erlang"

# Idle schedulers would spin.
QUIET = ["+S", "1", "+SDio", "1", "+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"]
QUIET += ["-noshell"]


def compile_modules(erlc: object, folder: Path) -> Path:
    subprocess.run([erlc, "-o", folder, *MODULES.glob("*.erl")], check=True)
    return folder


def at(function: str, tag: str, source: str = "shop.erl") -> tuple[str, str, int]:
    lines = (MODULES / source).read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if text.endswith(f" tag: {tag}"))
    return function, source, line


def is_erlang(name: str) -> bool:
    return bool(re.fullmatch(r".+[:.].+/\d+", name))


def erlang_names(sample: Sample) -> list[str]:
    return [name for name in sample.names if is_erlang(name)]


def located(sample: Sample) -> list[tuple[str, str, int]]:
    return [(f.name, Path(f.file).name, f.line) for f in sample.frames if is_erlang(f.name)]


def shape(sample: Sample) -> str:
    """The user frames from the root, with "C" for each run of native ones."""
    kept = ("process_main", "[truncated]", "[unknown]")
    names = [n if is_erlang(n) or n in kept else "C" for n in reversed(sample.user_names)]
    return re.sub(r"\bC( C\b)+", "C", " ".join(names)).replace("shop:", "")


CHAIN = [
    at("shop:größe/2", "leaf"),
    at("shop:weigh/1", "weigh"),
    at("shop:-order/1-fun-0-/1", "order"),
    "lists:map/2",
    at("shop:order/1", "order"),
    at("shop:repeat/3", "repeat"),
    at("shop:run/2", "run"),
]


def has_chain(sample: Sample) -> bool:
    return [f if f[0].startswith("shop:") else f[0] for f in located(sample)] == CHAIN


NORMAL = "C process_main run/2 repeat/3"
DIRTY = "C run/2 repeat/3"

# For each scene: a native function that only its samples have, and the shape of those.
CALLS_OF_C = {
    "bif": ("phash2_1", f"{NORMAL} hash/2 C"),
    "compare": ("erts_cmp_compound", f"{NORMAL} compare/3 C"),
    "nif": ("beam_jit_call_nif", f"{NORMAL} search/2 prim_buffer:find_byte_index/2 C"),
    "gc": (
        "erts_internal_garbage_collect_1",
        f"{NORMAL} collect/1 erlang:garbage_collect/0 erts_internal:garbage_collect/1 C",
    ),
    "dirty": ("erts_call_dirty_bif", f"{DIRTY} crunch/0 erts_debug:dirty_cpu/2 C"),
}


def calls_of_c(samples: Samples, scene: str) -> Samples:
    """The scene's samples in C code, whether they have Erlang frames or not."""
    others = {"shop:sweep/1", "shop:wide/1"}  # which call the same C functions
    return samples.under(CALLS_OF_C[scene][0]).where(lambda s: not others & set(s.names))


# All the calls that the scene "stale" makes.
STALE_CALLS = {"", "wide/1", "wide/1 fifth/1"} | {
    " ".join(["first/1", "second/1", "third/1", "fourth/1"][:n]) for n in range(1, 5)
}


def calls_under(samples: Samples, caller: str) -> set[str]:
    """The Erlang calls below `caller`, in the stacks that claim to know them."""
    whole = samples.under(caller).where(lambda s: "[truncated]" not in s.names)
    chains = (erlang_names(sample) for sample in whole)
    return {" ".join(c[: c.index(caller)][::-1]).replace("shop:", "") for c in chains}
