"""python3 -m soak MINUTES. Prints progress and a table, and fails if a row does."""

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import isolation
from harness.receivers import own_network

from .faults import Disk
from .run import RATE_HZ, RECEIVER_FAULTS, Failure, Run
from .usage import WARM_UP_MINUTES

PROGRESS_S = 120
CPU_TOLERANCE = 0.15

Row = tuple[str, str, bool | None]  # None: not judged


def print_progress(run: Run, elapsed_s: float) -> None:
    usage = run.usage
    memory, heap = (
        statistics.median(series.values[-PROGRESS_S:]) for series in (usage.memory, usage.heap)
    )
    print(
        f"{elapsed_s / 60:5.1f} min: {run.faults['disk full']} rounds,",
        f"{run.metric('samples_taken_total')} samples, {memory:.2f} MiB ({heap:.2f} anonymous),",
        f"{usage.descriptors.values[-1]} descriptors",
        flush=True,
    )


def run_rounds(run: Run, minutes: float) -> None:
    began = reported = time.monotonic()
    run.recover()
    for done, fault in enumerate(itertools.cycle(RECEIVER_FAULTS), 1):
        run.round(fault)
        now = time.monotonic()
        if now - reported >= PROGRESS_S:
            reported = now
            print_progress(run, now - began)
        if done >= len(RECEIVER_FAULTS) and now - began >= 60 * minutes:
            return


def balance(name: str, taken: int, parts: dict[str, int]) -> Row:
    terms = " + ".join(f"{count} {part}" for part, count in parts.items())
    return name, f"{taken} taken = {terms}", taken == sum(parts.values())


def account_rows(run: Run) -> Iterator[Row]:
    cpu_s = run.come_to_rest()
    taken, lost = run.metric("samples_taken_total"), run.metric("samples_lost_total")
    refused = run.metric("store_dropped_samples_total")
    pushes = {
        "received": run.receiver.samples,
        "dropped": run.metric("push_dropped_samples_total"),
        "queued": run.metric("push_queue_samples"),
    }
    sent, with_stack = run.metric("push_sent_samples_total"), run.metric("samples_stored_total")
    run.agent.stop()
    stacks = run.stored()
    stored_lost = sum(count for stack, count in stacks.items() if "[lost]" in stack)
    expected = round(cpu_s * RATE_HZ)

    yield balance("sampler", taken, {"with a stack": with_stack, "lost": lost})
    yield balance("store", taken, {"read back": stacks.total(), "refused by the disk": refused})
    yield "store, [lost]", f"{stored_lost} read back", lost - refused <= stored_lost <= lost
    yield balance("push", taken, pushes)
    yield "push, sent", f"{sent} by the agent's count", sent == pushes["received"]
    yield (
        "taken against CPU time",
        f"{taken / expected:.3f} of {expected}, from {cpu_s:.0f} s",
        abs(taken / expected - 1) <= CPU_TOLERANCE,
    )


def growth_rows(run: Run, minutes: float) -> Iterator[Row]:
    for series in (run.usage.memory, run.usage.heap, run.usage.descriptors):
        middle, last = series.thirds()
        text = f"{middle:.2f}, then {last:.2f}; may grow by {series.max_growth:g}"
        is_judged = minutes >= 3 * WARM_UP_MINUTES
        yield series.name, text, last - middle <= series.max_growth if is_judged else None


def soak(run: Run, minutes: float) -> bool:
    began = time.monotonic()
    run_rounds(run, minutes)
    print(f"{(time.monotonic() - began) / 60:.1f} minutes")
    print("load:", ", ".join(f"{count} {name}" for name, count in run.load.done.items()))
    print("faults:", ", ".join(f"{name}: {count}" for name, count in run.faults.items()))
    print(f"slowest recovery: {run.slowest_recovery_s:.0f} s", flush=True)
    rows = [*account_rows(run), *growth_rows(run, minutes)]
    too_short = f"not judged under {3 * WARM_UP_MINUTES} minutes"
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    for name, text, verdict in rows:
        word = {True: "ok", False: "FAILED", None: too_short}[verdict]
        print(f"{name:{widths[0]}}  {text:{widths[1]}}  {word}")
    return all(verdict is not False for _, _, verdict in rows)


def soak_in(folder: Path, minutes: float) -> bool:
    disk, run, has_passed = Disk(folder / "disk", minutes), None, False
    try:
        run = Run(folder, disk)
        has_passed = soak(run, minutes)
    except Failure as failure:
        print(f"FAILED: {failure}")
    finally:
        if run:
            run.load.stop()
            run.agent.kill()
            run.receiver.become("down")
        if run and not has_passed:
            print("The agent's log ends:", *run.agent.log.splitlines()[-20:], sep="\n")
        disk.unmount()
    return has_passed


def main() -> None:
    try:
        (minutes,) = map(float, sys.argv[1:])
    except ValueError:
        sys.exit("usage: python3 -m soak MINUTES")
    if not isolation.is_isolated():
        if not isolation.can_isolate():
            sys.exit("the soak needs root, to make namespaces of its own")
        isolation.restart_isolated(["-m", "soak", *sys.argv[1:]])
    with own_network(), tempfile.TemporaryDirectory(prefix="cbpfprof-soak-") as folder:
        has_passed = soak_in(Path(folder), minutes)
    sys.exit(0 if has_passed else 1)


main()
