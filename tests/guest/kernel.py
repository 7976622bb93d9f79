"""Debian's kernels and their modules."""

import functools
import lzma
import re
from collections.abc import Iterable
from pathlib import Path

from . import debian

SUITES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}


class Kernel:
    def __init__(self, version: str, arch: str = "amd64", flavour: str = "") -> None:
        """Fetches the kernel, unless the cache has it. A `flavour` is such as "-16k"."""
        self.version, self.arch, self.suite = version, arch, SUITES[version]
        needed = debian.dependencies(self.suite, arch, f"linux-image-{arch}{flavour}")
        images = [name for name in needed if name.startswith("linux-image-")]
        self.folder = debian.unpack(self.suite, arch, images)
        (self.image,) = self.folder.glob("boot/vmlinuz-*")
        self.release = self.image.name.removeprefix("vmlinuz-")

    @functools.cached_property
    def _module_paths(self) -> dict[str, Path]:
        paths = self.folder.rglob("*.ko*")
        return {path.name.split(".")[0].replace("-", "_"): path for path in paths}

    @functools.cached_property
    def _built_in(self) -> set[str]:
        paths = next(self.folder.rglob("modules.builtin")).read_text().split()
        return {Path(path).stem.replace("-", "_") for path in paths}

    def modules(self, names: Iterable[str]) -> dict[str, bytes]:
        """The uncompressed modules and those that they need, in the order to load them."""
        found: dict[str, bytes] = {}
        for name in (name.replace("-", "_") for name in names):
            if name in found or name in self._built_in:
                continue
            path = self._module_paths[name]
            code = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
            needs = re.findall(rb"\0depends=([^\0]*)", code)[0].decode()
            found |= self.modules(filter(None, needs.split(","))) | {name: code}
        return found
