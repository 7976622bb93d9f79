"""Writes small pprof files whose every count is chosen by the test."""

from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    name: str
    file: str = ""
    line: int = 0
    start_line: int = 0
    system_name: str = ""
    discriminator: int = 0


class Frame(NamedTuple):
    lines: list[Line]  # the most deeply inlined first
    file_offset: int = 0


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(key << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(key << 3 | 2) + _varint(len(value)) + value
        for key, value in fields
    )


def write_profile(
    path: Path,
    samples: list[tuple[int, list[Frame]]],
    binary: object = "/none",
    build_id: str = "",
    sample_type: tuple[str, str] = ("samples", "count"),
) -> Path:
    """Each sample is a count and its frames, leaf first. All lie in one mapping of `binary`."""
    strings = {"": 0}
    base = 0x10000000

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    fields = [(1, _message((1, text(sample_type[0])), (2, text(sample_type[1]))))]
    mapping = (1, 1), (2, base), (3, 2 * base), (5, text(str(binary))), (6, text(build_id))
    fields.append((3, _message(*mapping)))
    for count, frames in samples:
        stack = []
        for frame in frames:
            lines = []
            for line in frame.lines:
                names = (2, text(line.name)), (3, text(line.system_name)), (4, text(line.file))
                number = len(fields)
                fields.append((5, _message((1, number), *names, (5, line.start_line))))
                lines.append((4, _message((1, number), (2, line.line), (2047, line.discriminator))))
            stack.append((1, len(fields)))
            address = frame.file_offset and base + frame.file_offset
            fields.append((4, _message(stack[-1], (2, 1), (3, address), *lines)))
        fields.append((2, _message(*stack, (2, count))))
    path.write_bytes(_message(*fields, *((6, string.encode()) for string in strings)))
    return path


class Span(NamedTuple):
    """Time that a thread spent in one function, in one state."""

    function: str
    tid: int
    state: str
    count: int
    ns: int


def write_wall_profile(
    path: Path, spans: list[Span], duration_ns: int, samples_waits: bool = False
) -> Path:
    """As `--wall -F 1000` writes it. `samples_waits` gives it the period of the stream off-cpu."""
    strings = {"": 0}

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    times = [
        _message((1, text(name)), (2, text("nanoseconds"))) for name in ("cpu", "off_cpu", "wall")
    ]
    fields = [(1, kind) for kind in (_message((1, text("samples")), (2, text("count"))), *times)]
    period_type, period = (times[1], 10_000_000) if samples_waits else (times[2], 1_000_000)
    fields += [(10, duration_ns), (11, period_type), (12, period)]
    for number, span in enumerate(spans, 1):
        cpu_ns = span.ns if span.state == "running" else 0
        values = [(2, value) for value in (span.count, cpu_ns, span.ns - cpu_ns, span.ns)]
        state = _message((1, text("state")), (2, text(span.state)))
        tid = _message((1, text("tid")), (3, span.tid))
        fields.append((5, _message((1, number), (2, text(span.function)))))
        fields.append((4, _message((1, number), (4, _message((1, number))))))
        fields.append((2, _message((1, number), *values, (3, state), (3, tid))))
    path.write_bytes(_message(*fields, *((6, string.encode()) for string in strings)))
    return path
