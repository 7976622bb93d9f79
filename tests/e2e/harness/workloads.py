"""Compiles the programs in tests/workloads on demand."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SOURCES = ROOT / "tests/workloads"

_C_FLAGS = ["-O2", "-D_GNU_SOURCE", "-pthread", "-Wl,--build-id", "-fno-omit-frame-pointer"]
_C_FLAGS += ["-fno-optimize-sibling-calls"]
NO_FRAME_POINTERS = "-fomit-frame-pointer"
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
COMPILERS = {
    ".c": ["cc", *_C_FLAGS],
    ".cc": ["g++", *_C_FLAGS],
    ".rs": ["rustc", "-O", "-Cforce-frame-pointers=yes"],
}


def build_once(output: Path, key: object, build: Callable[[], object]) -> Path:
    """`build` makes the file or folder `output`. A folder that CBPFPROF_TEST_BUILDS names keeps a
    copy for later runs; whoever sets it picks a new folder when the sources change."""
    folder = os.environ.get("CBPFPROF_TEST_BUILDS")
    if not folder:
        build()
        return output
    kept = Path(folder, hashlib.sha256(repr(key).encode()).hexdigest()[:16])
    if not kept.exists():
        build()
    source, target = (kept, output) if kept.exists() else (output, kept)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)
    return output


def compile_workload(folder: Path, source: str, *flags: str, cross: str = "") -> Path:
    """The program is named after `source`, whose suffix is .c unless it has one. It is shared
    between tests: copy it before changing it. `cross` is a cross compiler's prefix."""
    path = SOURCES / (source if "." in source else f"{source}.c")
    variant = hashlib.sha256(repr((path, flags, cross)).encode()).hexdigest()[:12]
    program = folder / variant / path.stem
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        compiler, *usual = COMPILERS[path.suffix]
        compiler = cross + {"cc": "gcc"}.get(compiler, compiler) if cross else compiler
        command = [compiler, *usual, path, "-o", program, *flags]
        build_once(program, variant, lambda: subprocess.run(command, check=True))
    return program


def compile_for_musl(folder: Path, source: str, *flags: str) -> Path:
    program = folder / source
    command = ["musl-gcc", "-O2", "-D_GNU_SOURCE", "-fno-optimize-sibling-calls", *flags]
    subprocess.run([*command, SOURCES / f"{source}.c", "-o", program], check=True)
    return program
