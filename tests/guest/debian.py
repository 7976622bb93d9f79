"""Fetches and unpacks Debian's packages for any suite and architecture, without installing them.

Everything is kept under $GUESTS, by default build/guests. Delete that folder to get newer versions.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

CACHE = Path(os.environ.get("GUESTS") or Path(__file__).parents[2] / "build/guests").resolve()
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The folder `name` in the cache. `make` fills it once, also when several runs share it."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def _output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def _mirror() -> str:
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror
    found = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not found:
        raise SystemExit("apt knows no Debian mirror: run apt-get update, or set DEBIAN_MIRROR")
    return found[0]


def _options(state: Path, arch: str) -> list[str]:
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "none",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "APT::Architecture": arch,
        "APT::Architectures": arch,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
        "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
        "Debug::NoLocking": "true",
    }
    return ["-qq", *(f"-o{name}={value}" for name, value in settings.items())]


def _apt(suite: str, arch: str) -> list[str]:
    """The options that point apt at a state of its own, in which nothing is installed."""

    def update(state: Path) -> None:
        for folder in ("lists/partial", "archives/partial", "none"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        source = f"deb [arch={arch} signed-by={KEYRING}] {_mirror()} {suite} main\n"
        (state / "sources.list").write_text(source)
        _output("apt-get", *_options(state, arch), "--error-on=any", "update")

    return _options(cached(f"apt/{suite}-{arch}", update), arch)


def dependencies(suite: str, arch: str, package: str) -> list[str]:
    lines = _output("apt-cache", *_apt(suite, arch), "-q=0", "depends", package).splitlines()
    return [line.split()[1] for line in lines if line.split()[0] == "Depends:"]


def unpack(suite: str, arch: str, packages: Sequence[str], *, closure: bool = False) -> Path:
    """A folder with the packages' files; with `closure`, also those of all that they depend on.
    No maintainer script is run. `arch` is Debian's name: amd64 or arm64."""

    def fill(folder: Path) -> None:
        apt, debs = _apt(suite, arch), folder / ".debs"
        (debs / "partial").mkdir(parents=True)
        fetch = ["install", "-y", "--download-only", "--no-install-recommends"]
        fetch = [f"-oDir::Cache::archives={debs}", *fetch] if closure else ["download"]
        print(f"fetching {' '.join(packages)} ({suite}, {arch})", flush=True)
        subprocess.run(["apt-get", *apt, *fetch, *packages], cwd=debs, check=True)
        for deb in sorted(debs.glob("*.deb")):
            _output("dpkg-deb", "-x", deb, folder)
        shutil.rmtree(debs)

    digest = hashlib.sha256(repr((sorted(packages), closure)).encode()).hexdigest()[:8]
    return cached(f"unpacked/{suite}-{arch}-{packages[0]}-{digest}", fill)
