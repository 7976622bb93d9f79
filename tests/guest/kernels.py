"""`make test-guests`: the tests that depend on the kernel, under each of Debian's kernels."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.heap_services import build_hoard
from harness.workloads import compile_workload

from . import debian
from .kernel import SUITES, Kernel
from .machine import NO_STATUS, Guest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PYTEST = [sys.executable, "-B", "-m", "pytest"]
INSIDE = "tests/guest/inside"

# The guest's clock counts instructions, 4 ns each. Otherwise a busy host stretches the guest's CPU
# time and swallows its timer interrupts, and no count of samples is right.
STEADY_CLOCK = ["-icount", "shift=2"]

# This machine's own services, disks, dpkg triggers and marks of a container stay out of it.
SYSTEMD = """
rm -rf /etc/systemd/system/* /etc/rc?.d /etc/fstab /.dockerenv /usr/sbin/policy-rc.d
: >/var/lib/dpkg/triggers/File
exec /lib/systemd/systemd --unit=basic.target --show-status=no
"""
MASKED = ["getty.target", "timers.target", "systemd-tmpfiles-setup.service"]
MASKED += ["systemd-firstboot.service", "systemd-udev-trigger.service"]


@dataclass(frozen=True)
class Boot:
    tests: list[str]
    options: dict[str, Any] = field(default_factory=dict)


def e2e_tests(name: str) -> list[str]:
    lines = (HERE / name).read_text().splitlines()
    return [f"tests/e2e/{line}" for line in lines if line and not line.startswith("#")]


def boots() -> dict[str, Boot]:
    names = ("walkers", "privileges", "cgroup_v1", "modules", "throttling", "kernel_depth")
    machine = [f"{INSIDE}/test_{name}.py" for name in names]
    systemd = {"init": ["sh", "-c", SYSTEMD], "cgroup2": False}
    systemd["kernel_arguments"] = [f"systemd.mask={unit}" for unit in MASKED]
    modules = {"modules": ["configfs"], "spare_modules": ["brd", "null_blk"]}
    return {
        "e2e": Boot(e2e_tests("kernel_tests.txt")),
        "counting": Boot(e2e_tests("counting_tests.txt"), {"qemu_arguments": STEADY_CLOCK}),
        "machine": Boot(machine, modules | {"cgroup2": False}),
        "oom": Boot([f"{INSIDE}/test_oom.py"]),
        "hotplug": Boot([f"{INSIDE}/test_hotplug.py"], {"cpus": 2}),
        "systemd": Boot([f"{INSIDE}/test_systemd.py"], systemd),
    }


def matching(tests: list[str], expression: str) -> list[str]:
    """Found on the host, where that takes a moment."""
    command = [*PYTEST, "--collect-only", "-q", "-k", expression, *tests]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if result.returncode not in (0, 5):  # 5: nothing matches
        raise SystemExit(result.stdout)
    return [line for line in result.stdout.splitlines() if line.startswith("tests/")]


def builds_folder() -> Path:
    sources = sorted(path for path in (ROOT / "tests/workloads").rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    digest.update((ROOT / "tests/e2e/harness/workloads.py").read_bytes())
    return debian.cached(f"builds/{digest.hexdigest()[:12]}", lambda _: None)


def build_ahead(tests: list[str], builds: Path) -> None:
    """Compiling under emulation is slow, so each test runs here once, and its builds are kept."""
    record = builds / "tests"
    done = record.read_text().splitlines() if record.exists() else []
    if new := [test for test in tests if test not in done]:
        print("building the workloads, by a run on this machine", flush=True)
        environment = os.environ | {"CBPFPROF_TEST_BUILDS": str(builds)}
        subprocess.run([*PYTEST, "-q", "--tb=line", *new], cwd=ROOT, env=environment)
        record.write_text("\n".join(done + new))


def build_heap_services(builds: Path) -> None:
    """The tests that kill them run only in a guest."""
    os.environ["CBPFPROF_TEST_BUILDS"] = str(builds)
    with tempfile.TemporaryDirectory() as folder:
        compile_workload(Path(folder), "grows")
        if shutil.which("go"):
            build_hoard(Path(folder))


def run(
    kernel: Kernel, boot: Boot, tests: list[str], builds: Path, options: argparse.Namespace
) -> int:
    environment = {name: os.environ[name] for name in ("CBPFPROF", "CBPFPROF_DEB")}
    environment |= {"CBPFPROF_TEST_BUILDS": str(builds), "CBPFPROF_TEST_SLOWNESS": "8"}
    environment |= {"PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/e2e", "COLUMNS": "160"}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= {"CBPFPROF_TEST_GO": shutil.which("go") or ""}
    environment |= {"CBPFPROF_ALL_HEAP": os.environ.get("CBPFPROF_ALL_HEAP", "")}
    report = ["-v", "--tb=short", "--no-header", "--no-summary", "-p", "guest.report"]
    guest = Guest(kernel, timeout_s=options.timeout_s, environment=environment, **boot.options)
    if options.steady and guest.cpus == 1:
        guest = replace(guest, qemu_arguments=STEADY_CLOCK)
    # On 5.10 a workload's own BPF program is charged to the user, with the profiler's maps.
    return guest.run(["prlimit", "--memlock=unlimited", *PYTEST, *report, *tests], ROOT)


def main() -> int:
    every_boot = boots()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", metavar="EXPRESSION", help="picks among all tests, as pytest does")
    parser.add_argument("--boot", choices=every_boot, action="append", help="only these guests")
    parser.add_argument("--timeout-s", type=int, default=1800, help="for each guest")
    parser.add_argument("--steady", action="store_true", help="slower, but right on a busy host")
    parser.add_argument("kernels", choices=SUITES, nargs="+")
    options = parser.parse_args()

    plan = {name: every_boot[name].tests for name in options.boot or every_boot}
    if options.k:
        plan = {n: matching(["tests/e2e"] if n == "e2e" else plan[n], options.k) for n in plan}
        if "e2e" in plan:
            plan["e2e"] = [test for test in plan["e2e"] if test not in plan.get("counting", [])]
    if not any(plan.values()):
        raise SystemExit(f"no test matches {options.k!r}")
    builds = builds_folder()
    build_ahead(plan.get("e2e", []) + plan.get("counting", []), builds)
    if plan.get("oom") or plan.get("systemd"):
        build_heap_services(builds)

    statuses = {}
    for kernel in map(Kernel, options.kernels):
        for name in filter(plan.get, plan):
            title = f"Linux {kernel.release}, {name}"
            print(f"\n{title}", flush=True)
            statuses[title] = run(kernel, every_boot[name], plan[name], builds, options)
    for title, status in statuses.items():
        verdicts = {0: "passed", NO_STATUS: "FAILED: the guest crashed or ran out of time"}
        print(f"{title}: {verdicts.get(status, 'FAILED')}")
    return int(any(statuses.values()))


if __name__ == "__main__":
    sys.exit(main())
