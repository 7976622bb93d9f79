"""Links a small program from tests/bench/ against the objects of the program under test."""

import subprocess
from pathlib import Path

from .workloads import ROOT


def link_driver(name: str, program: Path, folder: Path) -> Path:
    """The linker takes from an archive only what the driver needs, so no list can go stale."""
    built = program.parent / "obj"
    inputs = (program.parent / "inputs").read_text().split()
    objects = [built / Path(word).with_suffix(".o") for word in inputs if word.endswith(".c")]
    driver, archive = folder / f"{name}-driver", folder / f"{name}.a"
    subprocess.run(["ar", "rcsT", archive, *objects, *built.glob("gen/*.o")], check=True)
    packages = (ROOT / "mk/packages.txt").read_text().split()
    libraries = [word for word in packages if word.startswith("-l")]
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{ROOT}/userspace", f"-I{ROOT}/bpf"]
    flags += [f"-I{program.parent}/gen", "-Wl,--gc-sections,--as-needed"]
    inputs = [ROOT / f"tests/bench/{name}.c", archive, *libraries, "-lm"]
    subprocess.run(["gcc", *flags, *inputs, "-o", driver], check=True)
    return driver
