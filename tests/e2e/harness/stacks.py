"""Judges stacks by the code that their frames point to, without asking the profiler."""

import functools
import re
import struct
from collections import Counter
from pathlib import Path

from .pprof import Frame, Sample, Samples

TRUNCATED = "[truncated]"
MAIN = ("main", "libc", "libc", "_start")
THREAD = ("libc", "libc")

_PT_LOAD = 1
_ENTRY_BYTES = 64
# mov $SYS_clone or $SYS_clone3, %eax; syscall
_CLONE_X86_64 = rb"\xb8(\x38\x00|\xb3\x01)\x00\x00\x0f\x05"
# The same into x8; svc
_CLONE_ARM64 = rb"(\x88\x1b|\x68\x36)\x80\xd2\x01\x00\x00\xd4"
# syscall; test %eax, %eax; jnz; xor %ebp, %ebp
_CLONE_MUSL = rb"\x0f\x05\x85\xc0\x75.\x31\xed"
_CLONE = re.compile(b"|".join([_CLONE_X86_64, _CLONE_ARM64, _CLONE_MUSL]), re.DOTALL)
_CLONE_BYTES = 48
# Go's scheduler starts afresh on the thread's own stack, from mcall.
_GO_ENTRY = re.compile(r"runtime\.(goexit|mstart|rt0_go|clone|mcall)(\.abi0)?")


def file_offset(frame: Frame) -> int:
    return frame.address - frame.mapping.start + frame.mapping.file_offset


#: Where else the files of a profile are, if a guest has made it.
other_roots: list[Path] = []


def _find(path: str) -> Path:
    places = (root / path.lstrip("/") for root in other_roots)
    return next((place for place in places if place.is_file()), Path(path))


def _read(path: str, offset: int, size: int) -> bytes:
    with _find(path).open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _entry_offset(path: str) -> int | None:
    entry, table, count = struct.unpack_from("<QQ16xH", _read(path, 0, 64), 24)
    for kind, offset, address, size in struct.iter_unpack(
        "<I4xQQ8xQ16x", _read(path, table, 56 * count)
    ):
        if entry and kind == _PT_LOAD and address <= entry < address + size:
            return entry - address + offset
    return None


@functools.cache
def is_entry(frame: Frame) -> bool:
    """Whether it lies just after its file's entry point, or just after a clone system call."""
    if _GO_ENTRY.fullmatch(frame.name):
        return True
    return frame.mapping is not None and is_entry_code(frame.mapping.path, file_offset(frame))


def is_entry_code(path: str, offset: int) -> bool:
    if not _find(path).is_file():
        return False
    entry = _entry_offset(path)
    if entry is not None and 0 <= offset - entry < _ENTRY_BYTES:
        return True
    return bool(_CLONE.search(_read(path, max(offset - _CLONE_BYTES, 0), _CLONE_BYTES)))


def is_whole(sample: Sample) -> bool:
    """A task that is exiting has only a kernel stack."""
    if sample.names[-1] == "runtime.morestack":  # it has preempted its goroutine, and schedules
        return bool({"runtime.goschedImpl", "runtime.preemptPark"} & set(sample.names))
    return sample.frames[-1].in_kernel or is_entry(sample.frames[-1])


def whole_share(samples: Samples) -> float:
    assert samples.total > 0, "no samples"
    return samples.where(is_whole).total / samples.total


def _portable_name(frame: Frame) -> str:
    path = frame.mapping.path if frame.mapping else ""
    if frame.name == TRUNCATED:
        return TRUNCATED
    if path.endswith("/libc.so.6") or frame.name.startswith("__libc_start"):
        return "libc"
    if "/ld-linux" in path:
        return "ld.so"
    if "vdso" in path:
        return "vdso"
    return frame.name if _find(path).is_file() else "anonymous"


def shape(sample: Sample) -> tuple[str, ...]:
    """The user stack, leaf first. The system's frames go by their file, since their names depend
    on which symbols are installed."""
    return tuple(_portable_name(frame) for frame in sample.frames if not frame.in_kernel)


def shapes_from(samples: Samples, name: str) -> Counter[tuple[str, ...]]:
    """The stacks that hold `name`, from there to the root."""
    shapes: Counter[tuple[str, ...]] = Counter()
    for sample in samples.under(name):
        names = shape(sample)
        shapes[names[names.index(name) :]] += sample.count
    return shapes


def is_cut_from(stack: tuple[str, ...], truth: tuple[str, ...]) -> bool:
    """Whether it is the leaf end of `truth`, and says that the rest is missing."""
    return stack == (*truth[: len(stack) - 1], TRUNCATED)


def misses(samples: Samples) -> list[tuple[str, int]]:
    """Where the stacks that are not whole end, the most frequent first."""
    places: Counter[str] = Counter()
    for sample in samples.where(lambda s: not is_whole(s)):
        user = [f for f in sample.frames if not f.in_kernel and f.name != TRUNCATED]
        place = "no user frame"
        if user and user[-1].mapping:
            last = user[-1]
            place = f"{last.name} ({last.mapping.path} at {file_offset(last):#x})"
        elif user:
            place = "an unmapped address"
        verdict = "truncated" if sample.names[-1] == TRUNCATED else "passed as whole"
        in_exec = any("execve" in frame.name for frame in sample.frames if frame.in_kernel)
        places[f"{verdict} {'in execve' if in_exec else 'after ' + place}"] += sample.count
    return places.most_common()


def holds(sample: Sample, *chain: str) -> bool:
    names = sample.names
    return any(tuple(names[i : i + len(chain)]) == chain for i in range(len(names)))


def share_holding(samples: Samples, *chain: str) -> float:
    assert samples.total > 20, samples
    return samples.where(lambda s: holds(s, *chain)).total / samples.total
