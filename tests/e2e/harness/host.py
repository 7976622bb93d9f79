"""What the kernel allows, asked of the kernel: a test never skips on the profiler's word."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

SYS_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
HARDWARE_INSTRUCTIONS = (0, 1)  # an event's type and config
SOFTWARE_CPU_CLOCK = (1, 0)
EXCLUDE_KERNEL = 1 << 5


def sysctl(name: str) -> int:
    return int(Path("/proc/sys/kernel", name).read_text())


def need_rate(hz: int) -> None:
    """The kernel counts samples between its own ticks, which come late on a busy host."""
    if sysctl("perf_event_max_sample_rate") < 4 * hz:
        # .ci/run looks for these words.
        pytest.skip(f"kernel.perf_event_max_sample_rate is too low for {hz} Hz")


def has_hardware_counters() -> bool:
    """Ones that can sample."""
    attr = struct.pack("IIQQ", HARDWARE_INSTRUCTIONS[0], 64, HARDWARE_INSTRUCTIONS[1], 10**6)
    fd = ctypes.CDLL(None).syscall(SYS_PERF_EVENT_OPEN, attr.ljust(64, b"\0"), 0, -1, -1, 0)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def _opens_clock(prefix: Sequence[object], flags: int) -> bool:
    attr = struct.pack("IIQ24xQ", SOFTWARE_CPU_CLOCK[0], 64, SOFTWARE_CPU_CLOCK[1], flags)
    arguments = f"{SYS_PERF_EVENT_OPEN}, {attr + bytes(16)!r}, 0, -1, -1, 0"
    script = f"import ctypes; print(ctypes.CDLL(None).syscall({arguments}))"
    return int(subprocess.check_output([*map(str, prefix), sys.executable, "-c", script])) >= 0


def need_perf_events(prefix: Sequence[object]) -> None:
    """Debian's kernels have a level of perf_event_paranoid that admits only CAP_SYS_ADMIN."""
    if not _opens_clock(prefix, 0):
        pytest.skip("this kernel's perf_event_paranoid admits only CAP_SYS_ADMIN")


def has_own_perf_events(prefix: Sequence[object]) -> bool:
    """Whether a command under `prefix` may sample its own user code."""
    return _opens_clock(prefix, EXCLUDE_KERNEL)
