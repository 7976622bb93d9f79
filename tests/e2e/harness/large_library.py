"""Writes a library of 100 MB with three million unwind rows. An assembler would take far longer.

Its functions call their first argument. Neighbours have frames of different sizes, and none has a
frame pointer or a symbol. tests/workloads/roam.c runs them.
"""

import struct
from pathlib import Path

FUNCTIONS = 210_000
FUNCTION_BYTES = 400
TEXT_OFFSET = 4096

_SIZES = [24, 40, 56, 72, 88, 104, 120]
# The DWARF number, and the instructions that push and pop it.
_SAVED = [(6, b"\x55", b"\x5d"), (3, b"\x53", b"\x5b")]
_SAVED += [(12 + n, bytes([0x41, 0x54 + n]), bytes([0x41, 0x5C + n])) for n in range(4)]
# "zR", addresses as 4 bytes from their own place; CFA = rsp + 8, the return address at CFA - 8.
_CIE = struct.pack("<II", 20, 0) + b"\x01zR\x00\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\x00\x00"


def _function(frame_bytes: int) -> tuple[bytes, bytes]:
    """Its code, and the part of its FDE after the start address."""
    code, program, cfa = b"", b"", 8

    def emit(instructions: bytes, growth: int) -> None:
        nonlocal code, program, cfa
        code, cfa = code + instructions, cfa + growth
        # DW_CFA_advance_loc, then DW_CFA_def_cfa_offset with a two-byte operand.
        program += bytes([0x40 | len(instructions), 0x0E, cfa & 0x7F | 0x80, cfa >> 7])

    for register, push, _ in _SAVED:
        emit(push, 8)
        program += bytes([0x80 | register, cfa // 8])
    emit(b"\x48\x83\xec" + bytes([frame_bytes]), frame_bytes)
    emit(b"\xff\xd7\x48\x83\xc4" + bytes([frame_bytes]), -frame_bytes)
    for _, _, pop in reversed(_SAVED):
        emit(pop, -8)
    tail = struct.pack("<IB", len(code) + 1, 0) + program
    return (code + b"\xc3").ljust(FUNCTION_BYTES, b"\xcc"), tail + bytes(-len(tail) % 4)


def _headers(index_at: int, frames_at: int, end: int) -> bytes:
    """The first page. File offsets equal addresses."""
    names = b"\0.text\0.eh_frame_hdr\0.eh_frame\0.shstrtab\0"
    segments = [  # type, flags, start, end
        (1, 4, 0, TEXT_OFFSET),
        (1, 5, TEXT_OFFSET, index_at),
        (1, 4, index_at, end),
        (0x6474E550, 4, index_at, frames_at),
    ]
    sections = [  # name, type, flags, start, end
        (b"", 0, 0, 0, 0),
        (b".text", 1, 6, TEXT_OFFSET, index_at),
        (b".eh_frame_hdr", 1, 2, index_at, frames_at),
        (b".eh_frame", 1, 2, frames_at, end),
        (b".shstrtab", 3, 0, 1024, 1024 + len(names)),
    ]
    page = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")
    page += struct.pack("<HHIQQQI6H", 3, 62, 1, 0, 64, 64 + 56 * 4, 0, 64, 56, 4, 64, 5, 4)
    for kind, flags, start, stop in segments:
        page += struct.pack("<II6Q", kind, flags, *[start] * 3, *[stop - start] * 2, 4)
    for name, kind, flags, start, stop in sections:
        place = (start if flags else 0, start, stop - start)
        page += struct.pack("<II4Q8xQ8x", names.index(name + b"\0"), kind, flags, *place, 4)
    return (page.ljust(1024, b"\0") + names).ljust(TEXT_OFFSET, b"\0")


def write_large_library(path: Path, functions: int = FUNCTIONS) -> list[object]:
    """Returns roam's arguments for it. `functions` is a multiple of 7."""
    variants = [_function(size) for size in _SIZES]
    text_end = TEXT_OFFSET + functions * FUNCTION_BYTES
    index_at = text_end + -text_end % 4096
    frames_at = index_at + 12 + 8 * functions
    index = bytearray(b"\x01\x1b\x03\x3b" + struct.pack("<iI", frames_at - index_at - 4, functions))
    frames = bytearray(_CIE)
    for number in range(functions):
        start, at = TEXT_OFFSET + number * FUNCTION_BYTES, frames_at + len(frames)
        tail = variants[number % len(variants)][1]
        index += struct.pack("<ii", start - index_at, at - index_at)
        frames += struct.pack("<IIi", 8 + len(tail), len(frames) + 4, start - at - 8) + tail
    frames += bytes(4)
    with path.open("wb") as file:
        file.write(_headers(index_at, frames_at, frames_at + len(frames)))
        file.writelines([b"".join(code for code, _ in variants)] * (functions // len(variants)))
        file.seek(index_at)
        file.writelines([index, frames])
    return [path, TEXT_OFFSET, FUNCTION_BYTES, functions]
