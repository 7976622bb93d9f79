"""The kernel's limit on the sampling rate."""

import json

import pytest


@pytest.mark.parametrize("flags", ["-F 2000", "-e task-clock -c 500000"])
def test_throttling_is_reported(cbpfprof, workload, sysctl, flags):
    def record(max_rate):
        sysctl(perf_event_max_sample_rate=max_rate)
        result = cbpfprof.run(*flags.split(), "--stats", "s", "--", workload("split"), 5)
        assert result.returncode == 0, result.stderr
        throttles = json.loads((cbpfprof.folder / "s").read_text())["throttle_events"]
        return throttles > 0, "held the sampling rate down" in result.stderr

    assert record(250) == (True, True)
    assert record(100000) == (False, False)
