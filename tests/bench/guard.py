"""How often `diff --raw --fail-above 5` fails between repeats of a program, and on regressions.

tests/workloads/guarded.c computes for 300 ms, waits once for 200 ms and sleeps 50 times for 2 ms,
beside an idle thread. Each of 50 rounds records it anew, compares that with the round before, and
compares each planted regression with it. Ticks come at 999 Hz.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.workloads import compile_workload

from ._common import PROGRAM, Figure

ROUNDS = 50
USUAL = [200, 200, 50]
MORE_CPU = ("a function's CPU time goes from 200 to 400 ms", [400, 200, 50])
LONGER_WAIT = ("a wait goes from 200 to 400 ms", [200, 400, 50])
MORE_WAITS = ("50 short sleeps become 150", [200, 200, 150])
MODES = {
    "CPU": (["-F", "999"], [MORE_CPU]),
    "wall": (["--wall", "-F", "999"], [MORE_CPU, LONGER_WAIT]),
    "off-CPU": (["--off-cpu"], [LONGER_WAIT, MORE_WAITS]),
}


def record(path: Path, flags: list[str], program: Path, arguments: list[int]) -> Path:
    command = [PROGRAM, "-q", *flags, "-o", path, "--", program, *map(str, arguments)]
    subprocess.run(command, check=True)
    return path


def fails(before: Path, after: Path) -> bool:
    command = [PROGRAM, "diff", before, after, "--raw", "--fail-above", "5"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if "regression:" in result.stderr:
        return True
    result.check_returncode()
    return False


def measure(folder: Path) -> Iterator[Figure]:
    program = compile_workload(folder, "guarded")
    for mode, (flags, regressions) in MODES.items():
        earlier = record(folder / "first.pb.gz", flags, program, USUAL)
        false_alarms, found = 0, [0] * len(regressions)
        for turn in range(ROUNDS):
            usual = record(folder / f"usual-{turn % 2}.pb.gz", flags, program, USUAL)
            false_alarms += fails(earlier, usual)
            for index, (_, arguments) in enumerate(regressions):
                found[index] += fails(
                    usual, record(folder / "planted.pb.gz", flags, program, arguments)
                )
            earlier = usual
        yield Figure(f"{mode}: fails between repeats", f"of {ROUNDS}", [false_alarms], must=1)
        for (name, _), count in zip(regressions, found, strict=True):
            yield Figure(
                f"{mode}: fails where {name}",
                f"of {ROUNDS}",
                [count],
                must=ROUNDS - 2,
                more_is_better=True,
            )
