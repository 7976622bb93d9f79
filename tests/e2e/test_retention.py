"""History goes when its time has come, whatever the wall clock says."""

import re
import time

import pytest

from harness.agent import Agent
from harness.processes import wait_until

MONTH_S = 30 * 86400


@pytest.fixture
def start(tmp_path, workload):
    library = workload("wrong_clock", "-shared", "-fPIC")
    prefix = ["env", f"LD_PRELOAD={library}", f"WRONG_CLOCK={tmp_path / 'shift'}"]
    flags = ["--store", "store", "--interval", "100ms", "--listen", "127.0.0.1:0"]
    return lambda *more: Agent(tmp_path, *flags, *more, prefix=prefix)


def segments(folder):
    return {path.name for path in folder.glob("store/*.seg")}


def wait_for_intervals(agent, count=3):
    wanted = agent.metrics()["store_intervals_written_total"] + count
    wait_until(lambda: agent.metrics()["store_intervals_written_total"] >= wanted)


def test_no_jump_of_the_clock_removes_anything(start, tmp_path):
    seen = set()
    for shifts in ([0, MONTH_S, 0, -MONTH_S, 0], [MONTH_S], [-MONTH_S], [0]):
        (tmp_path / "shift").write_text(str(shifts[0]))
        with start() as agent:
            for shift_s in shifts:
                (tmp_path / "shift").write_text(str(shift_s))
                wait_for_intervals(agent)
                assert segments(tmp_path) >= seen
                seen = segments(tmp_path)
            agent.stop()
        assert "removed" not in agent.log
    starts = [int(name.split("-")[1]) for name in seen]
    assert max(starts) - min(starts) > 1.9 * MONTH_S


def test_old_history_goes_at_once_after_a_restart_and_each_removal_is_logged(start, tmp_path):
    (tmp_path / "shift").write_text(str(MONTH_S))
    with start() as agent:
        wait_for_intervals(agent)
        (tmp_path / "shift").write_text("0")
        wait_for_intervals(agent)
        agent.stop()
    old = segments(tmp_path)
    time.sleep(4)
    with start("--retention", "2s") as agent:
        wait_for_intervals(agent, 1)
        assert not old & segments(tmp_path)
        removed = re.findall(r"info: removed store/(\S+), .*older than --retention", agent.log)
    assert set(removed) >= old and len(old) > 1
