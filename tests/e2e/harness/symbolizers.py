"""Names addresses with the worker's job, outside the profiler, and with llvm-symbolizer."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from .drivers import link_driver
from .workloads import compile_workload

LARGE_FILES = ["libc", "C++", "Rust"]


class Call(NamedTuple):
    symbol: str
    file: str
    line: int
    column: int
    start_line: int


def output_of(*command: object, given: str = "") -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=given, errors="replace", capture_output=True, check=False)
    assert result.returncode == 0, (words, result.returncode, result.stderr)
    return result.stdout


def build_driver(program: Path, folder: Path) -> Path:
    return link_driver("symbols", program, folder)


def large_file(kind: str, folder: Path) -> Path | None:
    """A real file with DWARF, or None. The C++ one is GCC's AddressSanitizer runtime."""
    if kind == "Rust":
        return compile_workload(folder, "generics.rs", "-g") if shutil.which("rustc") else None
    name = "libc.so.6" if kind == "libc" else "libasan.so"
    path = Path(output_of("gcc", f"-print-file-name={name}").strip()).resolve()
    if not path.exists():
        return None
    described = ".debug_info" in output_of("readelf", "-SW", path)
    return path if described or debug_path(Path("/usr/lib/debug"), path).exists() else None


def debug_path(folder: Path, binary: Path) -> Path:
    build_id = re.findall(r"Build ID: (\w+)", output_of("readelf", "-n", binary))[0]
    return folder / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"


def random_places(binary: Path, count: int) -> tuple[str, str]:
    """Sorted places in .text, one a line: as addresses, and as file offsets."""
    row = re.findall(r" \.text +\w+ +(\w+) (\w+) (\w+)", output_of("readelf", "-SW", binary))[0]
    address, offset, size = (int(field, 16) for field in row)
    picks = sorted(random.Random(1).sample(range(size), min(count, size)))
    return "".join(f"{address + p:#x}\n" for p in picks), "".join(f"{offset + p}\n" for p in picks)


def our_chains(driver: Path, binary: Path, offsets: str) -> list[list[Call]]:
    chains = []
    for line in output_of(driver, binary, given=offsets).split("\n")[:-1]:
        frames = re.findall(r"([^\t]*)\t([^\t]*):(\d+):(\d+)\t(\d+)\t", line)
        chains.append([Call(name, file, *map(int, numbers)) for name, file, *numbers in frames])
    return chains


def llvm_chains(binary: Path, addresses: str) -> list[list[Call]]:
    flags = ["--output-style=JSON", "--no-demangle", f"--obj={binary}"]
    keys = ["FunctionName", "FileName", "Line", "Column", "StartLine"]
    return [
        [Call(*(frame[key] for key in keys)) for frame in json.loads(line)["Symbol"]]
        for line in output_of("llvm-symbolizer", *flags, given=addresses).splitlines()
    ]
