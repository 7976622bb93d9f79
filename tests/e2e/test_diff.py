"""`diff`: two builds of one program, the limit for CI, and what is refused."""

import json

import pytest

from harness.workloads import ROOT


@pytest.fixture
def diff(cbpfprof, tmp_path):
    def run(before, after, *flags):
        (tmp_path / "a.folded").write_text(before)
        (tmp_path / "b.folded").write_text(after)
        return cbpfprof.run("diff", "a.folded", "b.folded", *flags)

    return run


def changes(result):
    return {row["symbol"]: row["self"] for row in json.loads(result.stdout)["rows"]}


def test_two_builds_of_one_program(cbpfprof, workload):
    old = workload("regress", "-DPARSE_MS=150", "-no-pie")
    new = workload("regress", "-DPARSE_MS=390", "-DCLONED", "-O1")
    a = cbpfprof.record("--keep-addr", "--", old).path
    again = cbpfprof.record("-F", "499", "--", old).path
    b = cbpfprof.record("--keep-addr", "--no-demangle", "--", new).path

    result = cbpfprof.run("diff", a, b, "--json", "--fail-above", "15")
    rows = changes(result)
    assert result.returncode == 1
    assert "regression: parse grew by" in result.stderr
    assert 25 < rows["parse"]["change_percent"] < 55
    assert -55 < rows["render"]["change_percent"] < -25
    assert rows["parse"]["before"] > 0
    assert cbpfprof.run("diff", a, again, "--fail-above", "15").returncode == 0
    assert "parse.constprop.0 [0x" in cbpfprof.run("diff", a, b, "--exact-names").stdout
    raw = json.loads(cbpfprof.run("diff", again, a, "--raw", "--json").stdout)
    assert raw["after"]["sample_type"] == "cpu"
    assert abs(raw["sum"]["change_percent"]) < 40


def test_a_longer_run_differs_only_when_raw(diff):
    pair = "main;f 6000\nmain;g 4000\n", "main;f 12000\nmain;g 8000\n"
    assert changes(diff(*pair, "--json"))["f"]["change_percent"] == 0
    assert changes(diff(*pair, "--json", "--raw"))["f"]["change_percent"] == 60
    assert diff(*pair, "--fail-above", "0").returncode == 0
    assert "the sum grew by 100.00%" in diff(*pair, "--raw", "--fail-above", "70").stderr


@pytest.mark.parametrize(
    ("scale", "limit", "status"), [(1000, "9.9", 1), (1000, "10", 0), (1, "0", 0)]
)
def test_the_limit_counts_points_and_ignores_noise(diff, scale, limit, status):
    pair = f"f {2 * scale}\ng {8 * scale}\n", f"f {3 * scale}\ng {7 * scale}\n"
    result = diff(*pair, "--fail-above", limit)
    assert result.returncode == status
    mark = ["~"] if scale == 1 else []
    assert result.stdout.splitlines()[-2].split() == ["20.00%", "30.00%", "+10.00%", *mark, "f"]
    assert diff(*pair, "--fail-above", limit, "--threshold", "50").returncode == status


def test_outputs_get_the_matched_names(diff):
    result = diff("main;f.isra.0 5\n", "main;f.llvm.77 9\n", "--raw", "--folded", "-")
    assert result.stdout == "main;f 5 9\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--otlp", "x"], "cannot hold a difference"),
        (["--json", "--folded", "-"], "stdout"),
        (["--fail-above", "much"], "expected a percentage"),
        (["third"], "two profiles"),
    ],
)
def test_wrong_usage(diff, flags, cause):
    result = diff("f 1\n", "f 1\n", *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_different_sample_types_are_refused(cbpfprof, tmp_path):
    time_only = ROOT.parent / "shared/data/pprof-cppbench-no-samples-type.pb.gz"
    if not time_only.exists():
        pytest.skip(f"{time_only} is absent")
    (tmp_path / "a").write_text("f 1\n")
    result = cbpfprof.run("diff", "a", time_only)
    assert (result.returncode, result.stdout) == (1, "")
    assert "the sample types differ" in result.stderr
