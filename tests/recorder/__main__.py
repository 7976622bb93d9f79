"""`make recordings`: runs each script here, on this machine and in the arm64 guest, and keeps one
sample's memory in tests/fixtures/runtimes/."""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from guest.kernel import Kernel
from guest.remote import Remote, arm64_root
from harness.workloads import ROOT

BUILD = Path(os.environ["CBPFPROF_BUILD"])
SCRIPTS = [
    path for path in sorted(ROOT.glob("tests/fuzz/runtimes/*.sh")) if sys.argv[1] in path.stem
]
SCRATCH = "/tmp/recording"
NOT_ON_ARM64 = {"dotnet"}
TRIMMERS = {
    "x86_64": [BUILD / "record-runtime"],
    "aarch64": ["qemu-aarch64", "-L", arm64_root(), BUILD / "arm64/record-runtime"],
}


def keep(machine: str, script: Path, recording: bytes, errors: str) -> bool:
    path = ROOT / f"tests/fixtures/runtimes/{machine}/{script.stem}.gz"
    if recording:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(recording)
        trimmed = subprocess.check_output([*TRIMMERS[machine], path])
        path.write_bytes(gzip.compress(trimmed, mtime=0))
    print(f"{machine} {script.stem}: {f'{len(recording)} bytes' if recording else errors[-2000:]}")
    return bool(recording)


def record_here(script: Path) -> bool:
    others = sorted(Path(os.environ["CBPFPROF_RUNTIMES"]).glob("dotnet-8/lib/dotnet"))
    with tempfile.TemporaryDirectory(prefix="recording") as scratch:
        result = subprocess.run(
            [BUILD / "record-runtime", script.stem, script, scratch],
            env={"PATH": ":".join(map(str, ["/usr/bin", "/bin", *others])), "HOME": scratch},
            capture_output=True,
        )
    return keep("x86_64", script, result.stdout, result.stderr.decode())


def record_in_guest(guest: Remote, script: Path) -> bool:
    copy, output = guest.put(script, Path("/tmp", script.name)), guest.shared / "recording"
    result = guest.shell(f"""
        mkdir -p {SCRATCH}
        PATH=$PATH:$(echo /usr/lib/jvm/default-java/bin)
        record-runtime {script.stem} {copy} {SCRATCH} >/tmp/out; cp /tmp/out {output}
    """)
    return keep("aarch64", script, output.read_bytes(), result.stderr)


results = [record_here(script) for script in SCRIPTS]
with tempfile.TemporaryDirectory() as shared:
    remote = Remote(Kernel("6.1", "arm64"), arm64_root(), Path(shared))
    try:
        remote.put(BUILD / "arm64/record-runtime", Path("/usr/bin/record-runtime"))
        results += [
            record_in_guest(remote, script) for script in SCRIPTS if script.stem not in NOT_ON_ARM64
        ]
    finally:
        remote.close()
sys.exit(not all(results))
