"""A Python frame stands below the native frames that led to it, or apart from all of them."""

import struct
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.python import (
    LOOP,
    PYTHONS,
    SYSTEM,
    ask,
    calls,
    is_python,
    minor_of,
    pyenv_builds,
    record_scenes,
    runs,
    share,
)
from harness.stacks import whole_share
from harness.workloads import SOURCES

GAP = "[truncated]"


@pytest.fixture(params=PYTHONS.values(), ids=PYTHONS, scope="module")
def python(request):
    return request.param


def record(cbpfprof, python, scenes, seconds=0.7):
    run = record_scenes(cbpfprof, python, seconds, scenes, script=SOURCES / "places.py")
    return LocatedProfile(run.path).samples, run.stats


def bare_calls(sample):
    return [name.rpartition(".")[2] for name in calls(sample)]


def file_of(frame):
    return Path(frame.mapping.path).name if frame.mapping else ""


def is_placed(sample):
    """Whether its innermost Python frame stands among native ones."""
    inner = [frame.name for frame in sample.frames]
    return GAP not in inner[: [*map(is_python, sample.frames)].index(True) + 2]


def story(sample):
    """Its Python frames and those in _json, from the innermost up to the first gap."""
    told = []
    for frame in sample.frames:
        if frame.name == GAP:
            break
        if is_python(frame):
            told.append(frame.name.rpartition(".")[2])
        elif file_of(frame).startswith("_json") and told[-1:] != ["_json"]:
            told.append("_json")
    return told


def check_callback_sides(samples, least_placed, places_leaves=True):
    """raw_decode calls _json, and that calls `same`."""
    scanning = samples.where(lambda sample: "_json" in story(sample) and calls(sample))
    sides = {
        (tuple(told[: told.index("_json")]), tuple(told[told.index("_json") + 1 :][:1]))
        for told in map(story, scanning.where(lambda sample: "raw_decode" in bare_calls(sample)))
    }

    assert {callees for callees, _ in sides} <= {(), ("same",)}
    assert not places_leaves or any(callees for callees, _ in sides)
    assert {callers for _, callers in sides} <= {(), ("raw_decode",)}
    assert share(scanning, is_placed) >= least_placed


def test_calls_of_the_loop_that_are_half_made_move_no_frame(cbpfprof, python):
    samples, _ = record(cbpfprof, python, "shallow")
    check_callback_sides(samples, 0.98)


def test_a_cut_native_stack_implies_no_call_that_was_not_made(cbpfprof, python):
    samples, stats = record(cbpfprof, python, "deep")
    samples = samples.under("work")

    def callers_are_loops_or_gaps(sample):
        frames = sample.frames
        first_gap = [frame.name for frame in frames].index(GAP)
        return all(
            outer.name.startswith(LOOP) or outer.name == GAP or is_python(outer)
            for inner, outer in pairwise(frames)
            if is_python(inner)
        ) and all(is_python(frame) or frame.name == GAP for frame in frames[first_gap:])

    def has_a_gap_on_both_sides(sample):
        return [frame.name for frame in sample.frames].count(GAP) == 2

    assert share(samples, callers_are_loops_or_gaps) == 1
    assert share(samples.under("deep"), has_a_gap_on_both_sides) == 1
    assert sum(stats["truncated"].values()) >= samples.total
    # Before 3.11 a call near the leaf may be half made, and only the root could tell.
    has_anchors = minor_of(python) >= 11
    check_callback_sides(samples, 0.98 if has_anchors else 0.2, has_anchors)


def test_a_greenlet_stands_below_the_switch_that_started_it(cbpfprof, python):
    if ask(python, "__import__('importlib.util').util.find_spec('gevent')") == "None":
        pytest.skip("gevent is not installed for it")
    samples, _ = record(cbpfprof, python, "greenlets")
    samples = samples.under("handler", "parse")

    def starts_in_greenlet(sample):
        return file_of(sample.frames[-1]).startswith("_greenlet")

    def calls_no_hub(sample):
        callees = sample.frames[: [frame.name for frame in sample.frames].index("parse")]
        hub = [frame for frame in callees if file_of(frame).startswith(("_greenlet", "corecext"))]
        return not hub or not is_placed(sample)

    assert share(samples, calls_no_hub) == 1
    assert share(samples, starts_in_greenlet) > 0.95
    assert share(samples, lambda sample: runs(sample)[0][:1] == ["handler"]) > 0.95
    check_callback_sides(samples, 0.95)


def test_a_greenlet_without_python_frames_shows_no_frame_of_another(cbpfprof, python):
    if ask(python, "__import__('importlib.util').util.find_spec('greenlet')") == "None":
        pytest.skip("greenlet is not installed for it")
    samples, stats = record(cbpfprof, python, "frameless", 0.4)
    samples = samples.where(lambda sample: "adler32" in sample.frames[0].name)

    def ends_at_its_switch(sample):
        *_, switch, root = sample.frames
        return root.name == GAP and file_of(switch).startswith("_greenlet")

    assert share(samples, ends_at_its_switch) == 1
    assert not samples.under(LOOP)
    assert sum(stats["truncated"].values()) >= samples.total


def test_a_subinterpreter_stands_below_the_frames_that_entered_it(cbpfprof, python):
    samples, stats = record(cbpfprof, python, "host")
    chain = ["<module>", "host", "<module>", "guest"]
    samples = samples.where(calls)

    assert share(samples, lambda sample: bare_calls(sample)[:4] == chain) > 0.95
    guests = samples.under("guest")
    if minor_of(python) >= 11:
        assert share(guests, lambda sample: runs(sample)[:2] == [chain[:2], chain[2:]]) > 0.98
    else:
        # Nothing says which of two thread states is the inner one.
        assert share(guests, lambda sample: [f.name for f in sample.frames].count(GAP) == 3) == 1
        assert stats["truncated"]["runtime_place"] >= 0.95 * guests.total


def test_a_second_cpython_in_the_process_moves_no_frame_of_the_first(cbpfprof, monkeypatch):
    others = [path for path in pyenv_builds().values() if minor_of(path) > minor_of(SYSTEM)]
    if not others:
        pytest.skip("pyenv has no CPython that is newer than the system's")
    (library,) = Path(others[0]).parent.parent.glob("lib/libpython3.*.so.1.0")
    monkeypatch.setenv("SECOND_LIBPYTHON", str(library))
    samples, _ = record(cbpfprof, SYSTEM, "second", 0.4)

    def is_above_the_second(sample):
        files = [file_of(frame) for frame in sample.frames]
        return calls(sample) == ["<module>", "second"] and (
            files.index(library.name) < files.index("[interpreted]") and is_placed(sample)
        )

    assert share(samples.under("PyRun_SimpleStringFlags").where(calls), is_above_the_second) == 1


def test_code_from_the_jit_implies_no_call_that_was_not_made(cbpfprof, python, monkeypatch):
    monkeypatch.setenv("PYTHON_JIT", "1")
    if ask(python, "hasattr(sys, '_jit') and sys._jit.is_enabled()") != "True":
        pytest.skip("it has no JIT")
    samples = LocatedProfile(record_scenes(cbpfprof, python, 0.7, "callback").path).samples

    def has_sorted_between(sample):
        names = [name for name in sample.names if name in ("burn", "builtin_sorted", "callback")]
        return names == ["burn", "builtin_sorted", "callback"] or GAP in sample.names

    assert share(samples.under("burn"), has_sorted_between) == 1


def relabel_as_split(python, copy):
    """As BOLT would: the loop's symbol keeps its first bytes, and LOOP.warm gets the rest."""
    table = subprocess.check_output(["nm", "-DS", python], text=True).splitlines()
    (row,) = [row.split() for row in table if row.endswith(f" {LOOP}")]
    start, size, kept = int(row[0], 16), int(row[1], 16), 16
    image = Path(python).read_bytes()
    image = image.replace(struct.pack("QQ", start, size), struct.pack("QQ", start, kept))
    copy.write_bytes(image)
    copy.chmod(0o755)

    # objcopy gives a new symbol no size.
    symbol = f"{LOOP}.warm={start + kept:#x},local,function"
    subprocess.run(["objcopy", "--add-symbol", symbol, copy], check=True)
    warm = struct.pack("Q", start + kept)
    copy.write_bytes(
        copy.read_bytes().replace(warm + bytes(8), warm + struct.pack("Q", size - kept))
    )


def test_frames_stand_in_the_warm_part_of_a_split_loop(cbpfprof, tool, tmp_path):
    tool("objcopy")
    copy = tmp_path / "python3"
    relabel_as_split(SYSTEM, copy)
    samples, _ = record(cbpfprof, copy, "shallow")

    assert whole_share(samples.under("work")) > 0.95
    check_callback_sides(samples, 0.98)
