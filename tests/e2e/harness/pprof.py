"""A pprof reader that shares nothing with the product, and is as strict as any backend."""

import gzip
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KERNEL = "[kernel.kallsyms]"


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            assert value < 1 << 64, "a varint is wider than 64 bits"
            return value, at


class _Message:
    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        at = 0
        while at < len(data):
            tag, at = _varint(data, at)
            assert tag & 7 in (0, 2), f"profile.proto has no wire type {tag & 7}"
            number, at = _varint(data, at)
            if tag & 7 == 0:
                self.fields[tag >> 3].append(number)
            else:
                assert at + number <= len(data), "a field runs past its message"
                self.fields[tag >> 3].append(data[at : at + number])
                at += number

    def number(self, field: int) -> int:
        values = self.fields[field]
        assert len(values) <= 1, f"field {field} is repeated"
        return values[0] if values else 0

    def numbers(self, field: int) -> Iterator[int]:
        for value in self.fields[field]:
            if isinstance(value, int):
                yield value
                continue
            at = 0
            while at < len(value):
                number, at = _varint(value, at)
                yield number

    def messages(self, field: int) -> list["_Message"]:
        return [_Message(data) for data in self.fields[field]]


@dataclass(frozen=True)
class Mapping:
    start: int
    limit: int
    file_offset: int
    path: str
    build_id: str


@dataclass(frozen=True)
class Frame:
    name: str
    system_name: str
    address: int
    mapping: Mapping | None
    line: int = 0

    @property
    def in_kernel(self) -> bool:
        return self.mapping is not None and self.mapping.path.startswith(KERNEL)


@dataclass(frozen=True)
class Sample:
    frames: list[Frame]  # leaf first
    values: list[int]
    labels: dict[str, int | str]

    @property
    def count(self) -> int:
        return self.values[0]

    @property
    def names(self) -> list[str]:
        return [frame.name for frame in self.frames]

    @property
    def user_names(self) -> list[str]:
        return [frame.name for frame in self.frames if not frame.in_kernel]


class Samples(list[Sample]):
    """Every figure is a sum of counts, not a number of rows."""

    @property
    def total(self) -> int:
        return sum(sample.count for sample in self)

    def where(self, test: Callable[[Sample], object] | None = None, **labels: object) -> "Samples":
        return Samples(
            sample
            for sample in self
            if labels.items() <= sample.labels.items() and (test is None or test(sample))
        )

    def under(self, *names: str) -> "Samples":
        """Those whose stack holds all of `names`."""
        return self.where(lambda sample: set(names) <= set(sample.names))

    def share(self, *names: str) -> float:
        assert self.total > 0, "no samples"
        return self.under(*names).total / self.total

    def label_values(self, key: str) -> set[int | str]:
        return {sample.labels[key] for sample in self if key in sample.labels}

    def __repr__(self) -> str:
        stacks: Counter[str] = Counter()
        for sample in self:
            stacks[" < ".join(sample.names[:8])] += sample.count
        return f"<{self.total} samples: {stacks.most_common(5)}>"


class Profile:
    """Reading a file checks it."""

    def __init__(self, path: Path) -> None:
        top = _Message(gzip.decompress(Path(path).read_bytes()))
        self._strings = [text.decode("utf-8") for text in top.fields[6]]
        assert self._strings[:1] == [""], "string 0 must be empty"

        self.sample_types = [self._value_type(entry) for entry in top.messages(1)]
        self.period_type = self._value_type(top.messages(11)[0])
        self.period = top.number(12)
        self.time_ns = top.number(9)
        self.duration_ns = top.number(10)
        self.comments = [self._strings[index] for index in top.numbers(13)]
        self.default_sample_type = self._text(top, 14) or self.sample_types[-1][0]
        self.mappings = [self._mapping(entry) for entry in self._table(top, 3)]
        functions = [(self._text(entry, 2), self._text(entry, 3)) for entry in self._table(top, 5)]
        locations = [self._location(entry, functions) for entry in self._table(top, 4)]
        self.samples = Samples(self._sample(entry, locations) for entry in top.messages(2))

        assert self.default_sample_type in dict(self.sample_types)
        assert not any("-" in name for name, _ in self.sample_types)
        assert self.time_ns > 10**18, "time_nanos must be Unix time"
        if self.period_type == ("cpu", "nanoseconds"):
            assert self.sample_types == [("samples", "count"), ("cpu", "nanoseconds")]
            assert all(s.values[1] == s.count * self.period for s in self.samples)

    def _text(self, message: _Message, field: int) -> str:
        return self._strings[message.number(field)]

    def _value_type(self, message: _Message) -> tuple[str, str]:
        return self._text(message, 1), self._text(message, 2)

    @staticmethod
    def _table(top: _Message, field: int) -> list[_Message]:
        entries = top.messages(field)
        ids = [entry.number(1) for entry in entries]
        assert ids == list(range(1, len(ids) + 1)), f"the ids of table {field} are not 1, 2, 3..."
        return entries

    @staticmethod
    def _row(table: list[Any], row_id: int) -> Any:
        assert 1 <= row_id <= len(table), f"id {row_id} names nothing"
        return table[row_id - 1]

    def _mapping(self, entry: _Message) -> Mapping:
        start, limit, offset = (entry.number(field) for field in (2, 3, 4))
        mapping = Mapping(start, limit, offset, self._text(entry, 5), self._text(entry, 6))
        assert re.fullmatch("([0-9a-f]{2})*", mapping.build_id), mapping
        assert not mapping.path.startswith(KERNEL) or offset == 0, mapping
        return mapping

    def _location(self, entry: _Message, functions: list[tuple[str, str]]) -> list[Frame]:
        address = entry.number(3)
        mapping = self._row(self.mappings, entry.number(2)) if entry.number(2) else None
        assert not mapping or mapping.start <= address < mapping.limit, (hex(address), mapping)
        names = [self._row(functions, line.number(1)) for line in entry.messages(4)]
        assert names and all(name for name, _ in names), f"no name at {address:#x} in {mapping}"
        numbers = [line.number(2) for line in entry.messages(4)]
        return [Frame(*name, address, mapping, n) for name, n in zip(names, numbers, strict=True)]

    def _sample(self, entry: _Message, locations: list[list[Frame]]) -> Sample:
        frames = [frame for row in entry.numbers(1) for frame in self._row(locations, row)]
        values = list(entry.numbers(2))
        assert len(values) == len(self.sample_types)
        labels: dict[str, int | str] = {}
        for label in entry.messages(3):
            key, text, number = self._text(label, 1), self._text(label, 2), label.number(3)
            assert key and key not in labels and not key.startswith("pprof::"), f"label {key!r}"
            assert not (text and number), f"label {key} is both text and a number"
            assert text or number or self._text(label, 4), f"pprof would drop label {key}"
            labels[key] = text or number
        return Sample(frames, values, labels)
