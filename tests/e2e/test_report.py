"""`report`: its figures against pprof's, its trees, and what reaches a terminal."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import unicodedata

import pytest

from harness.workloads import ROOT

PUBLIC = ROOT.parent / "shared/data"
STACKS = "main;walk;walk 30\nmain;walk;hash 20\nmain;hash 40\n[truncated];hash 6\n[lost] 4\n"


@pytest.fixture
def stacks(tmp_path):
    (tmp_path / "a.folded").write_text(STACKS)
    return "a.folded"


def report(cbpfprof, *arguments):
    result = cbpfprof.run("report", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def figures(rows):
    return [(row["symbol"], row["self"], row["total"]) for row in rows]


@pytest.mark.parametrize(
    "name", ["pprof-sample.cpu", "parca-profile1", "parca-fib", "parca-profile-with-labels"]
)
def test_self_and_total_equal_pprofs(cbpfprof, tool, name):
    path = PUBLIC / f"{name}.pb.gz"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    ours = report(cbpfprof, path)
    flags = ["-top", "-nodefraction=0", "-symbolize=none", f"-sample_index={ours['sample_type']}"]
    flags += [f"-unit={ours['unit']}"]
    text = subprocess.check_output([tool("go"), "tool", "pprof", *flags, path], text=True)
    theirs = {}
    for line in text.split("cum%\n")[1].splitlines():
        flat, _, _, cum, _, symbol = line.split(maxsplit=5)
        symbol = symbol.removesuffix(" (inline)").removesuffix(" (partial-inline)")
        if symbol[0] not in "[<":  # a frame with no name
            theirs[symbol] = (int(flat.rstrip("Bns")), int(cum.rstrip("Bns")))
    assert theirs
    assert {name: (a, b) for name, a, b in figures(ours["rows"]) if name[0] != "["} == theirs


def test_text_has_a_header_and_decimals(cbpfprof, stacks):
    lines = cbpfprof.run("report", stacks, stacks, "-n", "2").stdout.splitlines()
    assert lines[0] == "2 files: 200 samples, 6.00% truncated, 4.00% lost"
    assert lines[3].split() == ["66.00%", "66.00%", "132", "132", "hash"]
    assert lines[5:] == ["(3 more rows)"]


def test_order_threshold_and_filters(cbpfprof, stacks):
    rows = report(cbpfprof, stacks, "--sort", "total,sym", "--threshold", "50%")["rows"]
    assert figures(rows) == [("main", 0, 90), ("hash", 66, 66), ("walk", 30, 50)]
    assert report(cbpfprof, stacks, "--focus", "walk")["total"] == 50


def test_trees(cbpfprof, stacks):
    both = report(cbpfprof, stacks, "--callers", "has", "--callees", "walk")
    assert [(node["symbol"], node["total"]) for node in both["callers"][0]["children"]] == [
        ("main", 40),
        ("walk", 20),
        ("[truncated]", 6),
    ]
    assert figures(both["callees"][0]["children"]) == [("walk", 30, 30), ("hash", 20, 20)]
    lines = cbpfprof.run("report", stacks, "--tree", "--threshold", "10").stdout.splitlines()
    drawn = [line[lines[2].index("callees") :] for line in lines[3:-1]]
    assert drawn == ["main", "|-walk", "| |-walk", "| `-hash", "`-hash"]


def test_a_recording_is_read_by_default_and_splits_by_its_keys(cbpfprof, workload, privileged):
    assert cbpfprof.run("-F", "997", "--", workload("split", "-g"), 3).returncode == 0
    first = report(cbpfprof, "--sort", "comm,thread,dso,symbol", "--no-inline")["rows"][0]
    assert (first["comm"], first["dso"], first["symbol"]) == ("split", "split", "sixty")
    assert first["thread"].endswith(":split")
    assert 40 < first["self_percent"] < 80
    assert "workload.h:" in report(cbpfprof, "--sort", "srcline")["rows"][0]["line"]
    assert " ms " in cbpfprof.run("report", "--sample-type", "cpu").stdout.splitlines()[3]


@pytest.mark.parametrize("flags", [[], ["--sort", "dso,symbol,line"], ["--tree"]])
def test_rows_fit_a_terminal_and_are_whole_in_a_pipe(cbpfprof, tmp_path, flags):
    name = "\x1b[2J" + "関数" * 60
    (tmp_path / "a").write_text("f;" * 25 + f"{name} 3\n")
    assert name.replace("\x1b", "?") in cbpfprof.run("report", "a", *flags).stdout
    assert name in str(report(cbpfprof, "a", *flags)).replace("\\x1b", "\x1b")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 70, 0, 0))
    cbpfprof.run("report", "a", *flags, stdout=theirs)
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert "?[2J関数" in shown.decode()
    for line in shown.decode().splitlines():
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 70


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--sort", "symbl"], 2, "the keys here are dso, symbol"),
        (["--threshold", "nan"], 2, "expected a percentage"),
        (["--limit=-1"], 2, "whole number"),
        (["--tree", "--sort", "comm"], 2, "takes no --sort"),
        (["--callers", "a"], 1, "4 functions have"),
        (["--callers", "hsah"], 1, "did you mean 'hash'"),
        (["--sample-type", "cpu"], 1, "the profile has samples"),
        (["absent"], 1, "absent"),
    ],
)
def test_mistakes_get_one_line(cbpfprof, stacks, flags, status, cause):
    result = cbpfprof.run("report", stacks, *flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr


def test_a_full_disk_fails(cbpfprof, stacks):
    with open("/dev/full", "w") as full:
        result = cbpfprof.run("report", stacks, stdout=full)
    assert (result.returncode, "No space left" in result.stderr) == (1, True)


@pytest.mark.parametrize(("flags", "member"), [([], "rows"), (["--tree"], "callees")])
def test_shares_of_a_difference_are_of_the_sum_without_signs(cbpfprof, tmp_path, flags, member):
    (tmp_path / "change.folded").write_text("grew 6\nshrank -4\n")
    rows = report(cbpfprof, "change.folded", *flags)[member]
    assert {row["symbol"]: row["total_percent"] for row in rows} == {"grew": 60, "shrank": -40}
    assert "shares are of 10," in cbpfprof.run("report", "change.folded", *flags).stdout


def test_a_sum_that_overflows_says_so(cbpfprof, tmp_path):
    (tmp_path / "half.folded").write_text(f"a {2**62}\n")
    assert cbpfprof.run("report", "half.folded").stderr == ""
    assert "limit of 2^63-1" in cbpfprof.run("report", "half.folded", "half.folded").stderr


def test_a_recursive_function_shows_its_outer_callers_too(cbpfprof, tmp_path):
    (tmp_path / "r.folded").write_text("main;a;walk;walk;walk 30\nmain;b;walk;walk 10\n")
    (root,) = report(cbpfprof, "r.folded", "--callers", "walk")["callers"]
    assert figures([root]) == [("walk", 40, 40)]
    assert figures(root["children"]) == [("walk", 40, 40), ("a", 30, 30), ("b", 10, 10)]
    assert figures(root["children"][0]["children"]) == [("a", 30, 30), ("b", 10, 10)]


def test_one_sample_is_singular(cbpfprof):
    assert ": 1 sample, " in cbpfprof.run("report", "-", input="main 1\n", stdin=None).stdout
