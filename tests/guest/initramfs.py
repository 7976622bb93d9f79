"""Writes the archive that a kernel unpacks at boot, in cpio's "newc" format."""

import stat
from collections.abc import Mapping
from pathlib import Path


def _entry(inode: int, name: str, mode: int, data: bytes) -> bytes:
    fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    head = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (head, data))


def write(path: Path, files: Mapping[str, bytes]) -> None:
    """Every file is executable. Names are relative, and their folders are made."""
    folders = sorted({str(parent) for name in files for parent in Path(name).parents} - {"."})
    entries = [(name, stat.S_IFDIR | 0o755, b"") for name in folders]
    entries += [(name, stat.S_IFREG | 0o755, data) for name, data in files.items()]
    entries += [("TRAILER!!!", 0, b"")]
    path.write_bytes(b"".join(_entry(inode, *entry) for inode, entry in enumerate(entries, 1)))
