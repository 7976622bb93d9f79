"""Rewrites what a running JVM says of itself, as a later release might have it."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from .symbolizers import output_of

# Of a row of gHotSpotVMStructs.
OWNER, NAME, TYPE, OFFSET, ADDRESS, ROW_BYTES = 0, 8, 16, 32, 40, 48


class LiveJvm:
    def __init__(self, pid: int) -> None:
        self.memory = Path(f"/proc/{pid}/mem")
        self.maps = Path(f"/proc/{pid}/maps").read_text()
        start, library = re.findall(r"^(\w+)-.* (/\S+/libjvm\.so)$", self.maps, re.MULTILINE)[0]
        symbol = re.findall(r"(\w+) \w gHotSpotVMStructs\b", output_of("nm", "-D", library))[0]
        self.rows = dict(self._rows(self.word(int(start, 16) + int(symbol, 16))))

    def _rows(self, row: int) -> Iterator[tuple[str, int]]:
        while self.word(row + OWNER):
            yield f"{self.text(row + OWNER)}::{self.text(row + NAME)}", row
            row += ROW_BYTES

    def read(self, address: int, size: int) -> bytes:
        with self.memory.open("rb", buffering=0) as memory:
            memory.seek(address)
            return memory.read(size)

    def write(self, address: int, data: bytes) -> None:
        with self.memory.open("r+b", buffering=0) as memory:
            memory.seek(address)
            memory.write(data)

    def word(self, address: int) -> int:
        return struct.unpack("<Q", self.read(address, 8))[0]

    def text(self, pointer: int) -> str:
        return self.read(self.word(pointer), 128).partition(b"\0")[0].decode()

    def copy_column(self, column: int, source: str, target: str) -> None:
        self.write(self.rows[target] + column, self.read(self.rows[source] + column, 8))

    def set_major_version(self, version: int) -> None:
        field = self.word(self.rows["Abstract_VM_Version::_vm_major_version"] + ADDRESS)
        self.write(field, struct.pack("<i", version))

    def replace_code(self, old: bytes, new: bytes) -> None:
        for start, end in re.findall(r"^(\w+)-(\w+) rwxp", self.maps, re.MULTILINE):
            address = int(start, 16)
            for match in re.finditer(re.escape(old), self.read(address, int(end, 16) - address)):
                self.write(address + match.start(), new)
