"""The page and `diff` each work out the noise of waits under load, and must agree."""

import json
import random

import pytest

from harness.made_profile import Span, write_wall_profile
from harness.viewer import viewing

MS = 1_000_000


def draw_run(chance, queued_ms, spread):
    spans = [Span("queue", tid, "runnable", 9, queued_ms * MS * tid // 6) for tid in (1, 2, 3)]
    for n in range(40):
        ns = int(1.2**n * MS * chance.uniform(1, spread))
        tid = 1 + n % 3
        if n % 4 != 1:
            spans.append(Span(f"f{n}", tid, "sleeping", 1 + n % 7, ns))
        if n % 4 in (1, 2):
            spans.append(Span(f"f{n}", tid, "running", ns // MS, ns // MS * MS))
    return spans


@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["shares", "raw"])
@pytest.mark.parametrize(
    ("queued_ms", "duration_ms"),
    [((20, 90), (900, 1100)), ((90, 20), (1000, 1000))],
    ids=["longer", "fixed-length"],
)
def test_the_same_rows_are_noise(cbpfprof, tmp_path, flags, queued_ms, duration_ms):
    chance = random.Random(7)
    files = [
        write_wall_profile(tmp_path / f"{side}.pb", draw_run(chance, queued, 2.5), duration * MS)
        for side, (queued, duration) in enumerate(zip(queued_ms, duration_ms, strict=True))
    ]
    result = cbpfprof.run("diff", *files, "--json", "--html", "diff.html", *flags)
    rows = {row["symbol"]: row["total"] for row in json.loads(result.stdout)["rows"]}
    with viewing(tmp_path / "diff.html", "chromium") as viewer:
        shown = {name: text for name, text in viewer.changes(2).items() if text != "0.00%"}
    marks = {name: text.endswith("~") for name, text in shown.items()}
    assert marks == {name: rows[name]["noise"] for name in marks}
    assert 5 <= sum(marks.values()) <= len(marks) - 5
    assert sum(row["own_percent"] != row["change_percent"] for row in rows.values()) > 5


def test_a_heavy_sample_of_waits_is_noise_to_both(cbpfprof, tmp_path):
    """No sample weighs 500 ms, so those waits were measured."""
    files = []
    for count in (4, 8):
        spans = [Span(f"f{ms}", 1, "sleeping", count, count * ms * MS) for ms in (200, 500)]
        files.append(write_wall_profile(tmp_path / f"{count}.pb", spans, count * 1000 * MS, True))
    result = cbpfprof.run("diff", *files, "--json", "--html", "diff.html", "--raw")
    rows = {row["symbol"]: row["total"]["noise"] for row in json.loads(result.stdout)["rows"]}
    with viewing(tmp_path / "diff.html", "chromium") as viewer:
        marks = {name: text.endswith("~") for name, text in viewer.changes(2).items()}
    assert marks == rows == {"f200": True, "f500": False}
