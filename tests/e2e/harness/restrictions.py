"""Prefixes that run a command with less than root has."""

import platform
import sys

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
HIDE_BTF = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs none /sys/kernel/btf && exec "$@"',
    "-",
]
SYSTEM_CALLS = {
    "x86_64": {"bpf": 321, "perf_event_open": 298, "pidfd_open": 434},
    "aarch64": {"bpf": 280, "perf_event_open": 241, "pidfd_open": 434},
}

# Makes one system call fail with EPERM, as a container's profile does, then runs a program.
SECCOMP = """import ctypes, os, struct, sys
LOAD, IF_EQUAL, RETURN, EPERM, ALLOW, PR_SET_SECCOMP = 0x20, 0x15, 6, 0x50001, 0x7FFF0000, 22
rules = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, int(sys.argv[1]))]
rules += [(RETURN, 0, 0, EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, ctypes.c_ulong(2), program) == 0
os.execv(sys.argv[2], sys.argv[2:])"""


def blocking(call: str) -> list[object]:
    return [sys.executable, "-c", SECCOMP, SYSTEM_CALLS[platform.machine()][call]]


def nobody_with(*capabilities: str) -> list[str]:
    names = ",".join(f"+{name}" for name in capabilities)
    return [*NOBODY, f"--inh-caps={names}", f"--ambient-caps={names}"]
