"""Modules that are loaded while the profiler runs."""

import subprocess
import time

import pytest

from harness.agent import Agent

from .common import READS_ZEROS, stored

DRAIN_PERIOD_S = 0.5
DEVICES = {"brd": "/dev/ram0", "null_blk": "/dev/nullb0"}


def load(module):
    parameters = ["rd_nr=1", "rd_size=65536"] if module == "brd" else []
    subprocess.run(["insmod", f"/guest/modules/{module}.ko", *parameters], check=True)
    time.sleep(2 * DRAIN_PERIOD_S)  # until the next drain, its frames read "[module]"


def unload(module):
    subprocess.run(["rmmod", module], check=True)


def reads(module, count=16000):
    return [
        "dd",
        f"if={DEVICES[module]}",
        "of=/dev/null",
        "iflag=direct",
        "bs=4k",
        f"count={count}",
    ]


def use(module):
    """Returns the PID that read from the driver's device."""
    with subprocess.Popen([*reads(module), "status=none"]) as reader:
        return reader.pid


@pytest.fixture(autouse=True)
def _unloaded_afterwards():
    yield
    for module in DEVICES:
        subprocess.run(["rmmod", module], capture_output=True)


def test_a_module_loaded_during_a_recording_has_names(cbpfprof):
    with cbpfprof.recording("-a") as run:
        load("brd")
        pid = use("brd")
    assert run.samples.where(pid=pid).under("brd_submit_bio", "vfs_read").total > 5


def test_a_module_that_was_unloaded_does_not_get_the_names_of_the_next(cbpfprof):
    load("brd")
    with cbpfprof.recording("-a") as run:
        first = use("brd")
        unload("brd")
        load("null_blk")
        use("null_blk")

    earlier = run.samples.where(pid=first)
    assert not earlier.where(lambda s: any(name.startswith("null") for name in s.names))
    assert earlier.under("[module]", "vfs_read").total > 5
    assert run.samples.under("null_queue_rq").total > 0


def test_the_agent_names_a_module_that_takes_the_place_of_another(cbpfprof, folder):
    def wait_for_names():
        agent.fetch("/debug/pprof/profile?seconds=1")

    with Agent(folder, "--store", "store", "-F", 997, "--listen", "127.0.0.1:0") as agent:
        subprocess.run([*READS_ZEROS, "count=200", "status=none"], check=True)
        wait_for_names()
        load("null_blk")
        use("null_blk")
        wait_for_names()
        unload("null_blk")
        load("brd")
        wait_for_names()  # up to the next drain, its addresses could be either module's
        pid = use("brd")
        agent.stop()

    samples = stored(cbpfprof)
    assert samples.under("null_queue_rq").total > 0
    assert samples.where(pid=pid).under("brd_submit_bio").total > 5
    assert not samples.where(lambda s: any(n.startswith("null_") for n in s.names), pid=pid)


def test_a_modules_function_can_be_probed(cbpfprof):
    load("brd")
    run = cbpfprof.record("--probe", "kernel:brd_submit_bio", "--", *reads("brd", 100))
    assert run.samples.under("brd_submit_bio", "vfs_read").total == 100
    assert run.stats["whole_stacks"] == run.samples.total
