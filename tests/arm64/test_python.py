"""CPython on arm64: Debian's build, and those in $CBPFPROF_RUNTIMES/arm64."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.python import CHAINS, calls, is_python, runs, share

CHAIN = ["<module>", "callback", "callback.<locals>.inner", "Shelf.order", "Shelf.weigh", "burn"]
LINES = {
    found[1]: number
    for number, text in enumerate(CHAINS.read_text().splitlines(), 1)
    if (found := re.search(r"# at (\w+)$", text))
}
MINORS = {"debian": 11}
if RUNTIMES := os.environ.get("CBPFPROF_RUNTIMES"):
    for folder in sorted(Path(RUNTIMES).glob("arm64/python-3.*")):
        MINORS[folder.name] = int(folder.suffix[1:].rstrip("t"))


@pytest.fixture(params=MINORS, scope="module")
def build(request):
    return request.param


@pytest.fixture(scope="module")
def python(guest, build):
    """The guest sees only the shared folder, so the least that starts is copied there."""
    guest.put(CHAINS)
    if build == "debian":
        return "/usr/bin/python3.11"
    source, home = Path(RUNTIMES, "arm64", build), guest.shared / build
    library = Path("lib", build.replace("-", ""))
    (home / library).mkdir(parents=True)
    modules = [*(source / library).glob("*.py")]
    modules += [source / library / name for name in ("encodings", "collections", "lib-dynload")]
    subprocess.run(["cp", "-r", *modules, home / library], check=True)
    (home / "bin").mkdir()
    program = home / "bin/python3"
    subprocess.run(
        ["aarch64-linux-gnu-strip", "-g", "-o", program, source / "bin/python3"], check=True
    )
    guest.run("sh", "-c", f"mkdir -p /opt/{build} && cp -r {home}/bin /opt/{build}")
    guest.run("ln", "-s", home / "lib", f"/opt/{build}/lib")
    return f"/opt/{build}/bin/python3"


def record(guest, python, scene, *flags, options=()):
    command = shlex.join([python, "-S", *options, str(CHAINS), "0.25", scene])
    run = guest.record("-F", 997, *flags, "--", "sh", "-c", f"exec {command} </dev/null")
    assert "native frames" not in run.stderr
    return LocatedProfile(run.path).samples


def lines(sample):
    return [frame.line for frame in reversed(sample.frames) if is_python(frame)]


def test_a_chain_through_sorted_is_in_its_place_with_lines(guest, build, python):
    samples = record(guest, python, "callback")
    chained = samples.where(lambda sample: calls(sample) == CHAIN)
    loops = [CHAIN[:4], CHAIN[4:]] if MINORS[build] >= 11 else [[name] for name in CHAIN]
    truth = [LINES[at] for at in ("module", "callback", "inner", "order", "weigh")]
    print(f"the chain is in {chained.total} of {samples.under('callback').total} samples")

    assert chained.total > 200
    assert chained.total > 0.97 * samples.under("callback").total
    assert share(chained, lambda sample: runs(sample) == loops) > 0.97
    assert share(chained, lambda sample: lines(sample)[:5] == truth) > 0.99
    assert share(chained, lambda sample: lines(sample)[5] in (LINES["loop"], LINES["sum"])) > 0.95
    assert share(chained, lambda sample: "[truncated]" not in sample.names) > 0.97


def test_each_thread_has_its_own_frames(guest, python):
    samples = record(guest, python, "crew")

    for work in ("heavy", "medium", "light"):
        own = samples.where(thread_comm=work)
        chained = own.under("crew_member", work, "burn")
        assert chained.total > 0.9 * own.total > 100
        assert chained.total == own.under("burn").total


def test_a_thread_finds_its_state_without_a_search(guest, python):
    """A search gives up after 1,024 states, and the newest come first. The first thread's state is
    known by other means."""
    script = """
import _thread, posix, time
_thread.stack_size(1 << 18)
lock = _thread.allocate_lock()
lock.acquire()
done = _thread.allocate_lock()
done.acquire()
def spin():
    deadline = time.thread_time() + 0.3
    while time.thread_time() < deadline:
        sum(range(10_000))
def oldest():
    for _ in range(1100):
        _thread.start_new_thread(lock.acquire, ())
    spin()
    done.release()
_thread.start_new_thread(oldest, ())
done.acquire()
posix._exit(0)
"""
    run = guest.record("-F", 997, "--", python, "-S", "-c", script)

    assert run.samples.under("spin", "oldest").total > 200


def test_perf_trampolines_show_no_frame_twice(guest, build, python):
    if MINORS[build] < 12:
        pytest.skip("it has no perf trampolines")
    samples = record(guest, python, "callback", options=["-X", "perf"])
    samples = samples.under("burn")

    assert share(samples, lambda sample: runs(sample) == [[name] for name in CHAIN]) > 0.95
    assert not samples.where(lambda sample: any(n.startswith("py::") for n in sample.names))


def test_a_walk_by_frame_pointers_gives_frames_their_own_calls_or_none(guest, build, python):
    samples = record(guest, python, "callback", "--unwind", "fp")
    chained = samples.where(lambda sample: calls(sample) == CHAIN)
    loops = [CHAIN[:4], CHAIN[4:]] if MINORS[build] >= 11 else [[name] for name in CHAIN]
    placed = chained.where(lambda sample: any(runs(sample)))

    assert chained.total > 200
    assert placed.where(lambda sample: runs(sample) == loops).total >= 0.99 * placed.total
    # This walk does not find conda-forge's entry point, so it cannot count from the root.
    assert build != "debian" or placed.total > 50
