"""Reads what .NET's own sampler has written: a nettrace file of version 4 or 5."""

import bisect
import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path

SAMPLER = "Microsoft-DotNETCore-SampleProfiler"
METHOD_AT_END = ("Microsoft-Windows-DotNETRuntimeRundown", 144)
_HEADER = b"Nettrace\x14\0\0\0!FastSerialization.1"
_BEGIN_OBJECT = b"\5"
_TRACE_BYTES = 48


def variables(path: Path) -> dict[str, str]:
    """The environment in which a program samples itself, about once a millisecond."""
    return {
        "DOTNET_EnableEventPipe": "1",
        "DOTNET_EventPipeConfig": f"{SAMPLER}:0:5",
        "DOTNET_EventPipeOutputPath": str(path),
    }


def plain_name(name: str) -> str:
    """One of our names as `Trace` gives it: with no parameters, generic or other."""
    name = name.partition("(")[0]
    return re.sub(r"(?<=\w)<[^<>]*>(?=[.+]|$)", "", name)


def _unpack(stream: io.BytesIO, form: str) -> tuple:
    return struct.unpack(form, stream.read(struct.calcsize(form)))


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def _text(stream: io.BytesIO) -> str:
    return b"".join(iter(lambda: stream.read(2), b"\0\0")).decode("utf-16le")


def _blocks(path: Path) -> Iterator[tuple[str, bytes]]:
    stream = io.BytesIO(path.read_bytes())
    assert stream.read(len(_HEADER)) == _HEADER
    while stream.read(1) == _BEGIN_OBJECT:
        [length] = _unpack(stream, "<10xI")
        kind = stream.read(length + 1)[:-1].decode()
        size = _TRACE_BYTES
        if kind != "Trace":
            [size] = _unpack(stream, "<I")
            stream.read(-stream.tell() % 4)
        yield kind, stream.read(size + 1)[:-1]


def _events(block: bytes) -> Iterator[tuple[int, int, int, int, io.BytesIO]]:
    """Each one's type, thread, stack, time and payload. A header has only what has changed."""
    stream = io.BytesIO(block[int.from_bytes(block[:2], "little") :])
    kind = thread = stack = time = size = 0
    while first := stream.read(1):
        flags = first[0]
        kind = _varint(stream) if flags & 1 else kind
        for _ in range(3 if flags & 2 else 0):
            _varint(stream)
        thread = _varint(stream) if flags & 4 else thread
        stack = _varint(stream) if flags & 8 else stack
        time = (time + _varint(stream)) % 2**64
        stream.read((flags & 16) + (flags & 32) // 2)
        size = _varint(stream) if flags & 128 else size
        yield kind, thread, stack, time, io.BytesIO(stream.read(size))


class Trace:
    """`methods` has the name of each that had code. Each of `samples` is a stack of names, and the
    time since its thread's last one."""

    def __init__(self, path: Path) -> None:
        kinds, stacks, code, samples = {}, {0: ()}, [], []
        for name, block in _blocks(path):
            if name == "StackBlock":
                stream = io.BytesIO(block)
                first, count = _unpack(stream, "<II")
                for number in range(first, first + count):
                    stacks[number] = _unpack(stream, f"<{_unpack(stream, '<I')[0] // 8}Q")
            elif name == "MetadataBlock":
                for *_, payload in _events(block):
                    [number] = _unpack(payload, "<I")
                    kinds[number] = (_text(payload), _unpack(payload, "<I")[0])
            elif name == "EventBlock":
                for kind, thread, stack, time, payload in _events(block):
                    if kinds[kind][0] == SAMPLER:
                        samples.append((time, thread, stacks[stack]))
                    elif kinds[kind] == METHOD_AT_END:
                        code.append(self._method(payload))
        self._code = sorted(code)
        self.methods = {name for _, _, name in code}
        self.samples, last = [], {}
        for time, thread, addresses in sorted(samples):
            names = [self._name_at(address) for address in addresses]
            self.samples.append((names, time - last.get(thread, time)))
            last[thread] = time

    @staticmethod
    def _method(payload: io.BytesIO) -> tuple[int, int, str]:
        start, size = _unpack(payload, "<16xQI8x")
        owner = re.sub(r"`\d+|\[.*", "", _text(payload))
        name = re.sub(r"(?<=\w)<[^<>]*>(?=[.+]|$)", "", _text(payload))
        return start, start + size, name if owner == "dynamicClass" else f"{owner}.{name}"

    def _name_at(self, address: int) -> str:
        start, end, name = self._code[bisect.bisect(self._code, (address + 1,)) - 1]
        return name if start <= address <= end else "?"
