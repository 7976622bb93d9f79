"""Reading, adding, comparing and showing heap profiles: Go's own files, and an agent's store.

The fixture has 20 minutes in intervals of 10 s, with a reading at the end of each minute. In `api`,
`remember` holds 12 MiB more at each, `fill_cache` holds 32 or 32.5 MiB by turns, and `render` keeps
nothing of its 16 MiB an interval. `batch` holds 96 MiB from minute 3 to minute 10. Minutes 13 to 16
have only the stream cpu.
"""

import json
import re
import shutil
import subprocess

import pytest

from harness.agent import Agent
from harness.go import Go
from harness.made_profile import Frame, Line, write_profile
from harness.pprof import Profile
from harness.viewer import any_browser, serving, viewing
from harness.workloads import ROOT

STORE = ROOT / "tests/fixtures/store-heap"
MIB = 1 << 20
IN_USE = "--sample-type", "inuse_space"


def minute(number):
    return 1_700_000_000 + round(60 * number)


def self_values(folded):
    rows = (line.rsplit(" ", 1) for line in folded.splitlines())
    return {stack.split(";")[-1]: int(value) for stack, value in rows}


def reported(cbpfprof, *arguments):
    result = cbpfprof.run("report", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["total"], result.stderr


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    """Two files of one Go process, and the first of another."""
    folder = tmp_path_factory.mktemp("snapshots")
    program = Go(shutil.which("go") or pytest.skip("needs go"), folder).build("snapshots")
    files = [folder / f"{name}.pb.gz" for name in ("early", "late", "other")]
    subprocess.run([program, *files[:2]], check=True)
    subprocess.run([program, files[2]], check=True)
    return files


@pytest.mark.parametrize("kind", ["inuse_space", "alloc_space"])
def test_files_of_one_go_process_are_not_added(cbpfprof, snapshots, kind):
    early, late, other = snapshots
    alone = {path: reported(cbpfprof, path, "--sample-type", kind)[0] for path in snapshots}
    total, warning = reported(cbpfprof, late, early, "--sample-type", kind)
    assert total == alone[late] and "early.pb.gz" in warning
    assert reported(cbpfprof, early, other, "--sample-type", kind) == (
        alone[early] + alone[other],
        "",
    )


def test_diff_names_who_grew_in_a_go_heap(cbpfprof, snapshots, tmp_path):
    early, late, _ = snapshots
    rows = json.loads(cbpfprof.run("diff", early, late, "--json").stdout)["rows"]
    assert [row["symbol"] for row in rows if not row["self"]["noise"]] == ["main.leak"]
    change = rows[0]["self"]
    grown = change["after"] - change["before"]
    objects = change["after_inuse_objects"] - change["before_inuse_objects"]
    assert grown == pytest.approx(64 * MIB, rel=0.5)
    assert objects == pytest.approx(1024, rel=0.5)

    failed = cbpfprof.run("diff", early, late, "--fail-above", "16M", "--pprof", "grown.pb.gz")
    assert failed.returncode == 1 and "main.leak grew by" in failed.stderr
    assert reported(cbpfprof, "grown.pb.gz", "--focus", r"main\.leak")[0] == grown
    assert cbpfprof.run("diff", early, late, "--fail-above", "1G").returncode == 0
    assert cbpfprof.run("diff", late, early, "--fail-above", "1").returncode == 0


def test_each_output_takes_a_heap_or_says_why_not(cbpfprof, snapshots, tmp_path):
    late = snapshots[1]
    total = reported(cbpfprof, late)[0]
    outputs = [word for end in ("svg", "json", "folded", "pb.gz") for word in ("-o", f"out.{end}")]
    assert cbpfprof.run("convert", late, *outputs).returncode == 0
    assert f"{total / MIB:.2f} MiB of inuse_space" in (tmp_path / "out.svg").read_text()
    threads = json.loads((tmp_path / "out.json").read_text())["profiles"]
    assert [(each["unit"], each["endValue"]) for each in threads] == [("bytes", total)]
    assert reported(cbpfprof, "out.folded")[0] == reported(cbpfprof, "out.pb.gz")[0] == total
    assert "MiB" in cbpfprof.run("annotate", "main.leak", late).stdout
    refusal = cbpfprof.run("convert", late, "--llvm-prof", "-")
    assert refusal.returncode == 1 and "record CPU time" in refusal.stderr


def test_a_series_and_top_hold_only_the_last_reading(cbpfprof, privileged, workload, tmp_path):
    command = "--heap", "--heap-rate", 1, "--interval", "0.1s"
    program = "--", workload("hoard")
    assert cbpfprof.run(*command, "--pprof", "h.pb.gz", *program).returncode == 0
    files = list(tmp_path.glob("h-*"))
    assert len(files) >= 2
    assert reported(cbpfprof, *files, "--focus", "^hoard$")[0] == 40 * MIB
    rows = re.findall(
        r"([\d.]+) MiB .* hoard$", cbpfprof.run("top", *command, *program).stdout, re.MULTILINE
    )
    assert len(rows) >= 2 and rows[-1] == "40.00"


def query(cbpfprof, start, end, *flags):
    times = "--from", minute(start), "--to", minute(end)
    return cbpfprof.run("query", "--store", STORE, *times, *flags)


@pytest.mark.parametrize(
    ("end", "flags", "expected"),
    [
        (4.5, [], {"remember": 48, "fill_cache": 32, "load_table": 96}),
        (20, [], {"remember": 240, "fill_cache": 32}),
        (20, ["--comm", "batch"], {}),
        (15, [], {"remember": 144, "fill_cache": 32}),
    ],
)
def test_a_range_gives_its_last_reading(cbpfprof, end, flags, expected):
    result = query(cbpfprof, 0, end, *IN_USE, "--folded", "-", *flags)
    assert result.returncode == 0, result.stderr
    assert self_values(result.stdout) == {name: size * MIB for name, size in expected.items()}


def test_a_range_without_a_reading_says_so_and_has_its_allocations(cbpfprof, tmp_path):
    refusal = query(cbpfprof, 1, 1.5, *IN_USE, "--folded", "-")
    assert refusal.returncode == 1 and "no reading of inuse_space" in refusal.stderr
    result = query(
        cbpfprof, 1, 1.5, "--sample-type", "alloc_space", "--folded", "-", "-o", "a.pb.gz"
    )
    assert self_values(result.stdout) == {"remember": 6 * MIB, "render": 48 * MIB}
    assert Profile(tmp_path / "a.pb.gz").period == 512 << 10
    assert "no reading of inuse_space" in cbpfprof.run("report", "a.pb.gz", *IN_USE).stderr


GROWTH = """\
    before       after       change    objects  symbol
 48.00 MiB  228.00 MiB  +180.00 MiB     +46080  remember
 96.00 MiB           0   -96.00 MiB        -96  load_table
 32.00 MiB   32.50 MiB  +512.00 KiB ~     +512  fill_cache
"""
TWO_TIMES = "--base-to", minute(4), "--to", minute(19), *IN_USE


def test_diff_compares_two_times_of_a_store(cbpfprof):
    assert cbpfprof.run("diff", "--store", STORE, *TWO_TIMES).stdout.endswith(GROWTH)
    guarded = cbpfprof.run("diff", "--store", STORE, *TWO_TIMES, "--fail-above", 50)
    assert guarded.returncode == 1 and "remember grew by 180.00 MiB" in guarded.stderr
    gone = cbpfprof.run("diff", "--store", STORE, *TWO_TIMES, "--comm", "batch")
    assert "The sum changed by -96.00 MiB" in gone.stdout
    cpu = cbpfprof.run("diff", "--store", STORE, "--from", minute(18), "--to", minute(19), "--json")
    assert json.loads(cpu.stdout)["sum"]["before"] == 240
    assert cbpfprof.run("diff", "--store", STORE).returncode == 2


def test_diff_finds_a_slow_leak_in_a_large_row(cbpfprof):
    """The two ranges do not meet, and the later one runs on past its reading."""
    times = "--base-to", minute(18.5), "--from", minute(18.8), "--to", minute(19.5)
    table = cbpfprof.run("diff", "--store", STORE, *times, *IN_USE).stdout
    assert re.search(r"216.00 MiB +228.00 MiB +\+12.00 MiB +\+3072  remember", table), table


def test_diff_does_not_compare_a_reading_with_itself(cbpfprof):
    """The interval that has the reading overlaps both ranges."""
    times = "--from", minute(18.9), "--to", minute(19.5)
    refusal = cbpfprof.run("diff", "--store", STORE, *times, *IN_USE)
    assert refusal.returncode == 1 and "both ranges end with the reading" in refusal.stderr


def test_allocations_are_compared_by_shares_unless_the_limit_is_a_size(cbpfprof, tmp_path):
    for name, size in (("short.pb", MIB), ("long.pb", 30 * MIB)):
        samples = [(size, [Frame([Line(function)])]) for function in ("parse", "render")]
        write_profile(tmp_path / name, samples, sample_type=("alloc_space", "bytes"))
    compared = "diff", "short.pb", "long.pb", "--fail-above"
    assert cbpfprof.run(*compared, 5).returncode == 0
    assert "grew by 29.00 MiB" in cbpfprof.run(*compared, "10M").stderr


def test_diff_asks_an_agent_and_adds_hosts(cbpfprof, tmp_path, spawn):
    shutil.copytree(STORE, tmp_path / "store")
    (tmp_path / "token").write_text("a" * 32)
    (tmp_path / "token").chmod(0o600)
    token = "--token-file", "token"
    flags = "-p", spawn("sleep", 600).pid, "--store", "store", "--listen", "127.0.0.1:0", *token
    with Agent(tmp_path, *flags) as agent:
        asked = "diff", "--agent", agent.url, *TWO_TIMES
        assert cbpfprof.run(*asked, *token).stdout.endswith(GROWTH)
        assert "+360.00 MiB" in cbpfprof.run(*asked, *token, "--store", STORE).stdout
        assert "--token-file" in cbpfprof.run(*asked).stderr
        unread = cbpfprof.run(*asked, *token, "--from", minute(18.5), "--base-from", minute(4))
        assert unread.returncode == 1 and "no reading of inuse_space" in unread.stderr


@any_browser
def test_the_page_gives_memory_to_its_owner_as_diff_does(cbpfprof, tmp_path, browser):
    stack = [
        Frame([Line("std::allocator<int>::allocate")]),
        Frame([Line("std::vector<int>::resize"), Line("grow")]),
        Frame([Line("main")]),
    ]
    for name, size in (("a.pb", MIB), ("b.pb", 3 * MIB)):
        write_profile(tmp_path / name, [(size, stack)], sample_type=("inuse_space", "bytes"))
    assert cbpfprof.run("diff", "a.pb", "b.pb", "--html", "d.html").stdout.endswith("  grow\n")
    with viewing(tmp_path / "d.html", browser) as viewer:
        assert {name: text for name, text in viewer.changes().items() if text != "0"} == {
            "grow": "+2 MiB"
        }
        assert viewer.column(".share")[0] == "1 MiB → 3 MiB"


@any_browser
def test_a_drag_over_the_chart_names_who_grew(browser):
    window = f"{minute(0)}000-{minute(20)}000"
    with (
        serving("--store", STORE) as url,
        viewing(url, browser, window=window, mode="inuse_space") as viewer,
    ):
        viewer.page.wait_for("document.querySelector('.store-legend span')")
        assert viewer.text("#summary").startswith("272 MiB inuse_space")
        assert viewer.texts(".store-legend span") == ["272 MiB", "0"]
        box = viewer.read(
            "document.querySelector('.store-chart canvas').getBoundingClientRect().toJSON()"
        )
        places = (box["x"] + 48 + (box["width"] - 48) * at / 20 for at in (4.2, 18.7))
        viewer.page.drag(*((x, box["y"] + 50) for x in places))
        expected = {"remember": "+180 MiB", "load_table": "−96 MiB", "fill_cache": "+512 KiB ~"}
        assert viewer.changes() == expected | {"main": "0"}
        places = (box["x"] + 48 + (box["width"] - 48) * at / 20 for at in (17.9, 19.1))
        viewer.page.drag(*((x, box["y"] + 50) for x in places))
        viewer.page.wait_for("document.body.textContent.includes('+12 MiB')")
        assert viewer.changes()["remember"] == "+12 MiB"
