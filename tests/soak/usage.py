"""What the agent holds, and whether that grows."""

import os
import statistics
import threading
from dataclasses import dataclass, field

from bench._agent import memory_mib
from bench._peak import MIB, status_bytes

WARM_UP_MINUTES = 10  # in which the bounded caches fill


@dataclass
class Series:
    name: str
    max_growth: float
    values: list[float] = field(default_factory=list)

    def thirds(self) -> tuple[float, float]:
        """The medians of the middle third and of the last. The first is the warm-up."""
        third = len(self.values) // 3
        middle, last = self.values[third:-third], self.values[-third:]
        return statistics.median(middle), statistics.median(last)


class Usage(threading.Thread):
    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.memory = Series("memory with workers and maps, MiB", 1)
        self.heap = Series("the agent's anonymous memory, MiB", 0.5)
        self.descriptors = Series("the agent's descriptors at rest", 4)
        self._pid, self._stopping = pid, threading.Event()

    def run(self) -> None:
        while not self._stopping.wait(1):
            self.memory.values.append(memory_mib(self._pid))
            self.heap.values.append(status_bytes(self._pid, "RssAnon") / MIB)

    def count_descriptors(self) -> None:
        """Call it at rest: under load, the count follows the files that wait for names."""
        self.descriptors.values.append(len(os.listdir(f"/proc/{self._pid}/fd")))

    def stop(self) -> None:
        self._stopping.set()
        self.join()
