"""`diff --fail-above` on real recordings. `make bench B=guard` counts its errors over 50 rounds."""

import itertools
import json

import pytest

from harness.profiler import need_privileges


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


def test_no_wait_is_missing(record, cbpfprof):
    """Some kernels run no program at a few switches, and a missing wait looks like a change."""
    path = record(["--off-cpu"], 0, 0, 1000)
    flags = ["--label", "state=sleeping", "--focus", "^poll_queue$", "--json"]
    report = json.loads(cbpfprof.run("report", path, *flags, "--sample-type", "samples").stdout)
    counts = {row["symbol"]: row["total"] for row in report["rows"]}
    # A thread that is preempted on its way to sleep waits as runnable, and may not sleep at all.
    assert 998 <= counts["poll_queue"] <= 1002
