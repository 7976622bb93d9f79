"""Boots a guest under QEMU's emulation, and runs one command in it as root."""

import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import debian, initramfs
from .kernel import Kernel

NO_STATUS = 125
_MACHINES = {
    # Emulated, the "fast" string instructions move a byte at a time.
    "amd64": (["qemu-system-x86_64", "-cpu", "max,erms=off,fsrm=off,la57=off"], "ttyS0"),
    "arm64": (["qemu-system-aarch64", "-M", "virt", "-cpu", "max,pauth-impdef=on"], "ttyAMA0"),
}
# Debian's kernels would clear a megabyte for each 9p request.
_FASTER = ("init_on_alloc=0", "mitigations=off")
# For the root, and one that a host would load on demand.
_BASE_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay", "tcp_diag")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/guest/bin"


@dataclass(frozen=True)
class Guest:
    """The guest sees `root` under an overlay in its own memory, so it can change any file, and the
    host sees none of that. Busybox's commands come last on its PATH."""

    kernel: Kernel
    root: Path = Path("/")
    #: The one folder that the guest can really write. It has the same path there.
    scratch: Path | None = None
    cpus: int = 1
    memory_mib: int = 2048
    timeout_s: int = 600
    kernel_arguments: Sequence[str] = ()
    #: There is no network card, unless these have -nic or -netdev.
    qemu_arguments: Sequence[str] = ()
    #: A command that runs QEMU, such as nsenter.
    qemu_prefix: Sequence[str] = ()
    #: Loaded at boot, with those that they need.
    modules: Sequence[str] = ()
    #: Only put in /guest/modules, as NAME.ko.
    spare_modules: Sequence[str] = ()
    #: Whether /sys/fs/cgroup is mounted, as cgroup v2.
    cgroup2: bool = True
    #: A program that becomes process 1. The command starts beside it.
    init: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(self, command: Sequence[object], cwd: Path = Path("/"), output: object = None) -> int:
        """Returns the command's status, or NO_STATUS if the guest crashed or ran out of time.
        Its output and the console go to the file `output`, by default to standard output."""
        debian.CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="boot-", dir=debian.CACHE) as temporary:
            scratch = (self.scratch or Path(temporary, "scratch")).resolve()
            scratch.mkdir(parents=True, exist_ok=True)
            status, archive = scratch / ".status", Path(temporary, "initramfs")
            status.unlink(missing_ok=True)
            initramfs.write(archive, self._files(command, cwd, scratch))
            limit = ["timeout", "--foreground", "--kill-after=10", str(self.timeout_s)]
            qemu = [*self.qemu_prefix, *limit, *self._qemu(archive, scratch)]
            subprocess.run(qemu, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            return int(status.read_text()) if status.exists() else NO_STATUS

    def _files(self, command: Sequence[object], cwd: Path, scratch: Path) -> dict[str, bytes]:
        busybox = debian.unpack("bookworm", self.kernel.arch, ["busybox-static"]) / "bin/busybox"
        loaded = self.kernel.modules([*_BASE_MODULES, *self.modules])
        modules = loaded | self.kernel.modules(self.spare_modules)
        settings = {"modules": " ".join(loaded), "scratch": str(scratch)}
        settings |= {"cgroup2": "yes" if self.cgroup2 else "", "init": shlex.join(self.init)}
        variables = {"PATH": _PATH, "HOME": "/root", "LANG": "C.UTF-8", **self.environment}
        words = ["/guest/bin/env", "-i", *map("=".join, variables.items()), *map(str, command)]
        script = Path(__file__).with_name("init.sh").read_bytes()
        return {
            "init": script,
            "guest/init.sh": script,
            "guest/busybox": busybox.read_bytes(),
            "guest/settings": "".join(
                f"{k}={shlex.quote(v)}\n" for k, v in settings.items()
            ).encode(),
            "guest/command": f"cd {shlex.quote(str(cwd))} && exec {shlex.join(words)}\n".encode(),
            **{f"guest/modules/{name}.ko": code for name, code in modules.items()},
        }

    def _qemu(self, archive: Path, scratch: Path) -> list[str]:
        machine, console = _MACHINES[self.kernel.arch]
        share = "local,security_model=none,multidevs=remap"
        has_network = {"-nic", "-netdev"} & set(self.qemu_arguments)
        boot = [f"console={console}", "quiet", "panic=-1", *_FASTER, *self.kernel_arguments]
        return [
            *machine,
            # With a thread for each CPU, the kernel's patching of its own code can crash it.
            *("-accel", "tcg,thread=single", "-smp", str(self.cpus), "-m", str(self.memory_mib)),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *(() if has_network else ("-nic", "none")),
            *("-kernel", str(self.kernel.image), "-initrd", str(archive)),
            *("-append", " ".join(boot)),
            *("-virtfs", f"{share},mount_tag=root,readonly=on,path={self.root}"),
            *("-virtfs", f"{share},mount_tag=scratch,path={scratch}"),
            *self.qemu_arguments,
        ]
