"""Rounds of faults and recovery, then the agent's accounts."""

import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from bench._agent import process_ns
from harness.agent import Agent
from harness.processes import Child
from harness.profiler import PROGRAM

from .faults import Disk, Receiver, kill_workers
from .load import Load
from .usage import Usage

RATE_HZ = 997
FAULT_S = 6
KILL_GAP_S = 0.002  # short enough to end a job's second try too
PATIENCE_S = 600
RECEIVER_FAULTS = ("down", "500", "hanging", "503")


class Failure(Exception):
    pass


class Run:
    def __init__(self, folder: Path, disk: Disk) -> None:
        self.folder, self.disk, self.store = folder, disk, disk.path / "store"
        self.load = Load(folder)
        self.faults: Counter[str] = Counter()
        self.slowest_recovery_s = 0.0
        self._config = folder / "agent.yaml"
        self._config.write_text("label: {test: soak}\n")
        flags = ["--config", self._config, "--store", self.store, "--listen", "127.0.0.1:0"]
        flags += ["--push-pyroscope", Receiver.url, "-F", RATE_HZ, "--interval", "500ms"]
        self.agent = Agent(folder, *flags)
        self.receiver = Receiver(folder)
        self._first_cpu_s = self.cpu_s()
        self.usage = Usage(self.agent.pid)
        self.usage.start()
        self.load.start()

    def cpu_s(self) -> float:
        """Of every process in the namespace, by the scheduler's account."""
        return sum(os.times()[:4]) + process_ns(self.agent.pid) / 1e9

    def metric(self, name: str) -> int:
        """The sum over its labels."""
        values = [v for key, v in self.agent.metrics().items() if key.split("{")[0] == name]
        if not values:
            raise Failure(f"there is no metric {name}")
        return int(sum(values))

    def stored(self, *flags: object) -> Counter[str]:
        command = [PROGRAM, "query", "--store", self.store, "--folded", "-", *flags]
        result = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
        if result.returncode or (result.stderr and result.stdout and "warning" in result.stderr):
            raise Failure(f"query: {result.stderr}")
        stacks: Counter[str] = Counter()
        for line in result.stdout.splitlines():
            stack, count = line.rsplit(" ", 1)
            stacks[stack] += int(count)
        return stacks

    def wait_for(self, lacking: Callable[[], object], pause_s: float = 1) -> None:
        """`lacking` says what has not happened yet, if anything."""
        deadline = time.monotonic() + PATIENCE_S
        while what := lacking():
            if self.agent.process.poll() is not None:
                raise Failure(f"the agent ended with {self.agent.process.returncode}")
            if time.monotonic() > deadline:
                raise Failure(f"after {PATIENCE_S} s, still no {what}")
            time.sleep(pause_s)

    def watch(self, name: str) -> Callable[[], None]:
        """Returns a function that waits until the metric is higher than it is now."""
        before = self.metric(name)
        return lambda: self.wait_for(lambda: self.metric(name) <= before and f"rise in {name}")

    def kill_workers(self) -> None:
        end, before = time.monotonic() + FAULT_S, self.faults["workers killed"]

        def kill() -> object:
            self.faults["workers killed"] += kill_workers(self.agent.pid)
            return (time.monotonic() < end or self.faults["workers killed"] == before) and "worker"

        self.wait_for(kill, KILL_GAP_S)

    def round(self, receiver_fault: str) -> None:
        is_retried = receiver_fault in ("down", "503")
        push_fails = self.watch(
            "push_retries_total" if is_retried else "push_dropped_samples_total"
        )
        store_fails = self.watch("store_dropped_samples_total")
        self.receiver.become(receiver_fault)
        self.disk.fill()
        self.load.renew_program()
        self.kill_workers()
        store_fails()
        self.faults["disk full"] += 1
        self.disk.free()
        push_fails()
        self.faults[f"receiver {receiver_fault}"] += 1
        self.receiver.become("up")
        self.recover()
        with self.load.paused():
            self.wait_for_intervals(4)
            self.usage.count_descriptors()

    def wait_for_intervals(self, count: int) -> None:
        """Beyond those that wait for names now."""
        last = self.metric("naming_queue_profiles") + self.metric("intervals_total") + count
        self.wait_for(lambda: self.metric("intervals_total") < last and "finished interval")

    def recover(self) -> None:
        """Waits until new stacks of every kind of burst are in the store, and pushes arrive."""
        began, since = time.monotonic(), int(time.time()) + 2
        backlog_end = self.metric("samples_taken_total")

        def lacking() -> object:
            if not self.load.is_alive():
                raise Failure("the load has ended")
            if time.time() < since + 1:
                return "new interval"
            if missing := self.load.missing_from(self.stored("--from", since)):
                return f"whole, named stack of {', '.join(sorted(missing))}"
            settled = self.receiver.samples + self.metric("push_dropped_samples_total")
            return (settled <= backlog_end or self.receiver.samples == received) and "new push"

        received = self.receiver.samples
        self.wait_for(lacking, 5)
        self.slowest_recovery_s = max(self.slowest_recovery_s, time.monotonic() - began)

    def come_to_rest(self) -> float:
        """Leaves the agent with a queue of pushes and nothing to sample, so that its counters stand
        still. Returns the CPU time that was there to sample."""
        self.usage.stop()
        refused = self.watch("push_retries_total")
        self.receiver.become("503")
        refused()
        self.load.stop()
        sleeper = Child("cat")
        sleeper.release()
        sleeper.read_line()
        self._config.write_text(f"pid: {sleeper.pid}\n")
        if "reloaded" not in (line := self.agent.reload()):
            raise Failure(line)
        cpu_s = self.cpu_s() - self._first_cpu_s
        self.wait_for_intervals(2)
        return cpu_s
