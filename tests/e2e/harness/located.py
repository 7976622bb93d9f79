"""Reads a profile whose frames also say their file and line."""

import gzip
from dataclasses import dataclass
from pathlib import Path

from .pprof import Frame, Profile, _Message


@dataclass(frozen=True, kw_only=True)
class LocatedFrame(Frame):
    file: str


class LocatedProfile(Profile):
    def __init__(self, path: Path) -> None:
        self._functions = _Message(gzip.decompress(Path(path).read_bytes())).messages(5)
        super().__init__(path)

    def _location(self, entry: _Message, functions: list[tuple[str, str]]) -> list[Frame]:
        return [
            LocatedFrame(
                **vars(frame),
                file=self._text(self._row(self._functions, line.number(1)), 4),
            )
            for frame, line in zip(
                super()._location(entry, functions), entry.messages(4), strict=True
            )
        ]
