"""Container images of one program each, made with no registry."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path


def pack(archive: Path, program: Path, place: str, *arguments: str) -> None:
    """Writes an OCI archive, tagged 1, that has `program` at `place` and the libraries it links."""
    linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    files = {place: program} | {path: path for path in re.findall(r"(/\S+) \(0x", linked)}
    with tempfile.TemporaryDirectory() as folder:
        for inside, source in files.items():
            target = Path(f"{folder}/root{inside}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        entrypoint = [f"--config.entrypoint={word}" for word in (place, *arguments)]
        for command in (
            ["tar", "-C", "root", "--mode=a+rX", "-cf", "layer.tar", "."],
            ["umoci", "init", "--layout=layout"],
            ["umoci", "new", "--image=layout:1"],
            ["umoci", "raw", "add-layer", "--image=layout:1", "layer.tar"],
            ["umoci", "config", "--image=layout:1", *entrypoint],
            ["tar", "-C", "layout", "-cf", archive, "oci-layout", "index.json", "blobs"],
        ):
            subprocess.run(command, cwd=folder, check=True)
