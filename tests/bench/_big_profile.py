"""Large profiles with the shape of real ones, the same for each seed."""

import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

FUNCTION_COUNT = 4000
MIN_DEPTH, MAX_DEPTH = 10, 40
PROCESSES = ["server", "indexer", "worker", "gateway"]
MODULES = ["net", "http", "storage", "query", "cache", "codec", "runtime", "auth", "index", "log"]
NOUNS = ["Buffer", "Session", "Table", "Parser", "Pool", "Stream", "Planner", "Cursor", "Batch"]
VERBS = ["read", "write", "flush", "find", "insert", "decode", "encode", "visit", "merge", "poll"]


def distinct_stacks(count: int, seed: int) -> Iterator[tuple[str, int]]:
    """Each stack leaves an earlier one a few frames from its leaf, and walks a fixed call graph."""
    rng = random.Random(seed)
    names = [
        f"{rng.choice(MODULES)}::{rng.choice(NOUNS)}{index % 97}::{rng.choice(VERBS)}_{index}"
        for index in range(FUNCTION_COUNT)
    ]
    callees = {name: rng.sample(names, rng.randint(2, 12)) for name in names}
    stacks = [f"{process};_start;main;{rng.choice(names)}" for process in PROCESSES]
    seen: set[str] = set()
    while len(seen) < count:
        frames = rng.choice(stacks).split(";")
        del frames[max(4, len(frames) - 1 - int(rng.expovariate(1 / 4))) :]
        depth = min(MAX_DEPTH, max(MIN_DEPTH, len(frames) + 1 + int(rng.expovariate(1 / 5))))
        while len(frames) < depth:
            frames.append(rng.choice(callees[frames[-1]]))
        stack = ";".join(frames)
        if stack not in seen:
            seen.add(stack)
            stacks.append(stack)
            yield stack, min(10_000, int(rng.paretovariate(1.2)))


def write_folded(path: Path, stacks: int, seed: int = 1) -> Path:
    """Writes `stacks` distinct stacks, sorted as stackcollapse sorts them."""
    with path.open("w") as file:
        file.writelines(f"{stack} {n}\n" for stack, n in sorted(distinct_stacks(stacks, seed)))
    return path


def write_pprof(path: Path, stacks: int, program: Path, seed: int = 1) -> Path:
    """The same stacks, converted by `program`."""
    folded = write_folded(path.with_name(path.name + ".folded"), stacks, seed)
    subprocess.run([program, "convert", "-q", folded, "--pprof", path], check=True)
    folded.unlink()
    return path
