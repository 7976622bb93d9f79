"""Compiles the programs in tests/workloads on demand."""

import hashlib
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SOURCES = ROOT / "tests/workloads"

_C_FLAGS = ["-O2", "-D_GNU_SOURCE", "-pthread", "-Wl,--build-id", "-fno-omit-frame-pointer"]
_C_FLAGS += ["-fno-optimize-sibling-calls"]
NO_FRAME_POINTERS = "-fomit-frame-pointer"
COMPILERS = {
    ".c": ["cc", *_C_FLAGS],
    ".cc": ["g++", *_C_FLAGS],
    ".rs": ["rustc", "-O", "-Cforce-frame-pointers=yes"],
}


def compile_workload(folder: Path, source: str, *flags: str) -> Path:
    """The program is named after `source`, whose suffix is .c unless it has one. It is shared
    between tests: copy it before changing it."""
    path = SOURCES / (source if "." in source else f"{source}.c")
    variant = hashlib.sha256(repr((path, flags)).encode()).hexdigest()[:12]
    program = folder / variant / path.stem
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        subprocess.run([*COMPILERS[path.suffix], path, "-o", program, *flags], check=True)
    return program
