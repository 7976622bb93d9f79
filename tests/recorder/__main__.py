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
from harness import dotnet
from harness.workloads import ROOT, SOURCES

BUILD = Path(os.environ["CBPFPROF_BUILD"])
SCRIPTS = [
    path for path in sorted(ROOT.glob("tests/fuzz/runtimes/*.sh")) if sys.argv[1] in path.stem
]
SCRATCH = "/tmp/recording"
SPIN = SOURCES / "dotnet/Spin.cs"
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


def put_dotnet(guest: Remote) -> str:
    """The guest has no SDK, so the script's program is compiled here. Returns its command."""
    runtimes = list(dotnet.arm64_runtimes().values())
    if not runtimes:
        sys.exit("there is no .NET for arm64: see docs/arm64.md")
    # record-runtime knows a runtime's file by its name.
    program = dotnet.compile_for_arm64(runtimes[-1], guest.shared, SPIN)
    return f"env DOTNET_TC_CallCounting=0 {guest.put(program, Path('/tmp/libcoreclr.so'))}"


def record_in_guest(guest: Remote, script: Path) -> bool:
    output = guest.shared / "recording"
    is_dotnet = script.stem == "dotnet"
    command = put_dotnet(guest) if is_dotnet else guest.put(script, Path("/tmp", script.name))
    result = guest.shell(f"""
        mkdir -p {SCRATCH}
        PATH=$PATH:$(echo /usr/lib/jvm/default-java/bin)
        record-runtime {script.stem} {command} {SCRATCH} >/tmp/out; cp /tmp/out {output}
    """)
    return keep("aarch64", script, output.read_bytes(), result.stderr)


results = [record_here(script) for script in SCRIPTS]
with tempfile.TemporaryDirectory() as shared:
    remote = Remote(Kernel("6.1", "arm64"), arm64_root(), Path(shared))
    try:
        remote.put(BUILD / "arm64/record-runtime", Path("/usr/bin/record-runtime"))
        results += [record_in_guest(remote, script) for script in SCRIPTS]
    finally:
        remote.close()
sys.exit(not all(results))
