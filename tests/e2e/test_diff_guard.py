"""`diff --fail-above` as a build's guard. `make bench B=guard` counts its errors in 50 rounds."""

import itertools
import json

import pytest

from harness.made_profile import Span, write_wall_profile
from harness.profiler import need_privileges

MS = 1_000_000


@pytest.fixture
def record(cbpfprof, workload):
    need_privileges()
    paths = (f"{number}.pb.gz" for number in itertools.count())

    def run(mode, *arguments):
        path = next(paths)
        rate = ["-F", "997"] if mode == ["--wall"] else []
        result = cbpfprof.run(*mode, *rate, "-o", path, "--", workload("guarded"), *arguments)
        assert result.returncode == 0, result.stderr
        return path

    return run


@pytest.fixture
def guard(cbpfprof):
    """The exit status, and the totals of the rows that grew beyond noise."""

    def run(before, after, *flags):
        result = cbpfprof.run("diff", before, after, "--raw", "--fail-above", "5", "--json", *flags)
        totals = {row["symbol"]: row["total"] for row in json.loads(result.stdout)["rows"]}
        grown = {
            name: total
            for name, total in totals.items()
            if not total["noise"] and total["change_percent"] > 0
        }
        return result.returncode, grown

    return run


@pytest.mark.parametrize("mode", ["--wall", "--off-cpu"])
def test_a_longer_wait_beside_an_idle_thread_fails_and_a_repeat_passes(record, guard, mode):
    before, again, after = (record([mode], 0, wait_ms, 0) for wait_ms in (200, 200, 2000))
    for flags in ([], ["--order", "total"]):
        status, grown = guard(before, after, *flags)
        assert status == 1
        assert grown["fetch"]["after"] >= 2e9
        assert "render" not in grown
    # Starting a process may wait for a disk, and that would be a real change.
    assert guard(before, again, "--focus", "^(main|idle)$")[0] == 0


def test_a_wait_that_takes_its_time_from_another_fails(record, guard):
    """Every wait ends in the scheduler, and the sum stays the same."""
    before, after = (record(["--wall"], 0, wait_ms, 0, 2500) for wait_ms in (100, 2100))
    status, grown = guard(before, after)
    assert status == 1
    assert "fetch" in grown


def test_more_cpu_time_in_a_wall_profile_fails(record, guard):
    before, after = (record(["--wall"], cpu_ms, 0, 0) for cpu_ms in (50, 500))
    status, grown = guard(before, after, "--label", "state=running")
    assert status == 1
    assert "parse" in grown
    assert "render" not in grown


def test_a_few_more_calls_of_a_probed_function_fail(record, guard, workload):
    mode = ["--probe", f"{workload('guarded')}:nap"]
    before, again, after = (record(mode, 0, 0, naps) for naps in (20, 20, 24))
    assert guard(before, again) == (0, {})
    status, grown = guard(before, after)
    assert status == 1
    assert (grown["poll_queue"]["before"], grown["poll_queue"]["after"]) == (20, 24)


@pytest.fixture
def guard_under_load(cbpfprof, tmp_path):
    """Compares two runs that compute for 300 ms, sleep, and wait `queued_ms` for a CPU."""

    def run(sleeps_ms, queued_ms, idle_threads):
        files = []
        for side, sleep_ms in enumerate(sleeps_ms):
            duration_ns = (300 + sleep_ms + queued_ms) * MS
            spans = [
                Span("parse", 1, "running", 300, 300 * MS),
                Span("parse", 1, "runnable", 100, queued_ms * MS),
                Span("fetch", 1, "sleeping", 1, sleep_ms * MS),
                *(Span("idle", 2 + n, "sleeping", 1, duration_ns) for n in range(idle_threads)),
            ]
            files.append(write_wall_profile(tmp_path / f"{side}.pb", spans, duration_ns))
        return cbpfprof.run("diff", *files, "--raw", "--fail-above", "5")

    return run


@pytest.mark.parametrize("queued_ms", [1, 1000, 6000])
def test_a_tenfold_sleep_is_no_smaller_under_load(guard_under_load, queued_ms):
    result = guard_under_load((20, 200), queued_ms, idle_threads=0)
    assert result.returncode == 1
    assert "fetch grew by 56.25% of the sum before without the machine's load" in result.stderr
    assert guard_under_load((20, 20), queued_ms, idle_threads=0).returncode == 0


@pytest.mark.parametrize(
    ("queued_s", "idle_threads"),
    [(6, 1), (3, 50), (20, 0)],
    ids=["idle", "many-idle", "equally-long"],
)
def test_load_that_can_hide_a_change_is_named(guard_under_load, queued_s, idle_threads):
    result = guard_under_load((20, 200), queued_s * 1000, idle_threads)
    assert result.returncode == 0
    assert f"waited for a CPU for {queued_s}.00 s before and {queued_s}.00 s after" in result.stderr
    assert guard_under_load((20, 20), 5, idle_threads).stderr == ""


@pytest.mark.usefixtures("privileged")
def test_no_wait_is_missing(cbpfprof, workload, monkeypatch):
    """Some kernels run no program at a few switches, and a missing wait looks like a change."""
    monkeypatch.setenv("PRINT_SLEEPS", "1")
    path = "waits.pb.gz"
    sleeps = int(
        cbpfprof.run("--off-cpu", "-o", path, "--", workload("guarded"), 0, 0, 1000).stdout
    )
    flags = ["--label", "state=sleeping", "--focus", "^poll_queue$", "--json"]
    report = json.loads(cbpfprof.run("report", path, *flags, "--sample-type", "samples").stdout)
    counts = {row["symbol"]: row["total"] for row in report["rows"]}
    assert sleeps > 500
    assert counts["poll_queue"] == pytest.approx(sleeps, abs=2)
