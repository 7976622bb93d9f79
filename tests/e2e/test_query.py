"""`query` reads a store of format version 1.

The fixture has three intervals of 10 s, with the PIDs 100, 101 and 102. In them `api` has 1, 2 and
4 samples, and `web` 8, 16 and 32.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.pprof import Profile
from harness.workloads import ROOT

FIXTURE = ROOT / "tests/fixtures/store-v1"
API, WEB = "api;main;parse();skip", "web;main;send"


def query(cbpfprof, *flags, store=FIXTURE, **options):
    result = cbpfprof.run("query", "--store", store, "--folded", "-", *flags, **options)
    assert result.returncode == 0, result.stderr
    rows = (line.rsplit(" ", 1) for line in result.stdout.splitlines())
    return {stack: int(count) for stack, count in rows}, result.stderr


def test_version_1_is_read_in_full(cbpfprof, tmp_path):
    assert query(cbpfprof, "-o", "out.pb.gz") == ({API: 7, WEB: 56}, "")
    profile = Profile(tmp_path / "out.pb.gz")
    assert (profile.time_ns, profile.duration_ns) == (1_700_000_000 * 10**9, 30 * 10**9)
    assert [(m.path, m.build_id) for m in profile.mappings] == [("/usr/bin/server", "0123abcd")]
    assert profile.samples.where(pid=101, pod="web-0").total == 16


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--from 2023-11-14T22:13:30Z --to 1700000020", {API: 2, WEB: 16}),
        ("--from 1700000019 --to -15m", {API: 6, WEB: 48}),
        ("--focus skip", {API: 7}),
        ("--ignore ^parse", {WEB: 56}),
        ("--comm ^w --pid 100,102", {WEB: 40}),
        ("--label pod=api-0", {API: 7}),
    ],
)
def test_ranges_and_filters_choose(cbpfprof, flags, expected):
    assert query(cbpfprof, *flags.split()) == (expected, "")


def test_an_empty_result_says_why(cbpfprof, tmp_path):
    assert "starts at 2023-11-1" in query(cbpfprof, "--from", "-1h", "-o", "out.pb.gz")[1]
    assert "match the filters" in query(cbpfprof, "--comm", "absent")[1]
    assert "is empty" in query(cbpfprof, store=tmp_path)[1]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--from yesterday", 2, "expected a time"),
        ("--from now --to -1h", 2, "is after --to"),
        ("--focus (", 2, "not a regular expression"),
        ("folder", 2, "put --store before"),
        ("--store absent", 1, "absent: No such file"),
    ],
)
def test_a_mistake_gets_one_line(cbpfprof, flags, status, cause):
    result = cbpfprof.run("query", *flags.split())
    assert (result.returncode, result.stderr.count("\n")) == (status, 1)
    assert cause in result.stderr


def test_junk_among_the_segments_costs_only_warnings(cbpfprof, tmp_path):
    store = shutil.copytree(FIXTURE, tmp_path / "store")
    os.mkfifo(store / "00000002-1700000000-1700000100.seg")
    (store / "00000003-1700000000-1700000100.seg").write_bytes(b"cbps" * 1000)
    (store / "00000004-1700000000-1700000100.seg").touch()
    stacks, warnings = query(cbpfprof, store=store)
    assert stacks == {API: 7, WEB: 56}
    assert "00000002" in warnings
    assert "00000003" in warnings
    assert "00000004" in warnings


def test_a_reader_needs_only_to_read(cbpfprof, privileged):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        store = shutil.copytree(FIXTURE, Path(folder, "store"))
        for path in (store, *store.iterdir()):
            path.chmod(0o555)
        cbpfprof.program = shutil.copy(cbpfprof.program, folder)
        nobody = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": folder}
        assert query(cbpfprof, store=store, **nobody) == ({API: 7, WEB: 56}, "")
        store.chmod(0o700)
        refused = cbpfprof.run("query", "--store", store, "--folded", "-", **nobody)
        assert refused.returncode == 1
        assert "Permission denied" in refused.stderr
