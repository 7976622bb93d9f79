"""What it takes the kernel to accept our BPF programs."""

import ctypes
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from harness.heap import long
from harness.profiler import PROGRAM
from harness.runtimes import WALKED

pytestmark = pytest.mark.usefixtures("privileged")

VERIFIER_MAX_STEPS = 1_000_000
OLD_VERIFIER_MAX_DEPTH = 8
SYS_BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
BPF_PROG_GET_FD_BY_ID = 13


def programs_of(bpftool, pid):
    """A walker has no descriptor of its own, but shares the sampler's maps."""
    held = subprocess.run(["grep", "-rhs", "^map_id:", f"/proc/{pid}/fdinfo"], capture_output=True)
    maps = set(map(int, held.stdout.split()[1::2]))
    loaded = json.loads(subprocess.check_output([bpftool, "--json", "prog", "show"]))
    return [program for program in loaded if maps & set(program.get("map_ids", []))]


def verifier_steps(program):
    attributes = struct.pack("III", program["id"], 0, 0)
    fd = ctypes.CDLL(None).syscall(SYS_BPF, BPF_PROG_GET_FD_BY_ID, attributes, len(attributes))
    assert fd >= 0
    steps = re.search(r"verified_insns:\s*(\d+)", Path(f"/proc/self/fdinfo/{fd}").read_text())
    os.close(fd)
    return int(steps[1]) if steps else pytest.skip("kernels before 5.16 do not tell the steps")


@pytest.mark.parametrize("name", WALKED)
def test_a_walker_loads_with_its_type_information(cbpfprof, name):
    """Without it, an old kernel verifies a function anew at each call, for minutes. An event's
    program has the deepest calls."""
    program = shutil.copy("/bin/true", cbpfprof.folder / name)
    result = cbpfprof.run("-o", "out.pb.gz", "--verbose", "-e", "faults", "--", program)
    assert result.returncode == 0, result.stderr
    assert "libbpf" not in result.stderr


@pytest.mark.parametrize("name", WALKED)
def test_programs_stay_far_from_the_verifiers_limit(cbpfprof, spawn, tool, name):
    """Another kernel's verifier may prune fewer paths than this one's."""
    shell = shutil.copy("/bin/sh", cbpfprof.folder / name)
    command = cbpfprof.command("--wall", "-o", "out.pb.gz", "--", shell, "-c", "echo ready; read _")
    profiler = spawn(*command, cwd=cbpfprof.folder).at_gate()
    programs = programs_of(tool("bpftool"), profiler.pid)

    assert [program["name"] for program in programs].count("on_sample") == 2
    assert max(map(verifier_steps, programs)) < VERIFIER_MAX_STEPS / 5


@pytest.mark.parametrize("name", [WALKED[0], *(pytest.param(n, marks=long) for n in WALKED[1:])])
@pytest.mark.parametrize("taker", ["on_heap_hook", "on_alloc_probe"])
def test_heap_programs_stay_far_from_the_limit(cbpfprof, spawn, tool, name, taker):
    shell = shutil.copy("/bin/sh", cbpfprof.folder / name)
    target = ["-p", spawn("sleep", "999").pid] if taker == "on_alloc_probe" else []
    flags = ["--heap", *target, "-o", "out.pb.gz"]
    command = cbpfprof.command(*flags, "--", shell, "-c", "echo ready; read _")
    programs = programs_of(tool("bpftool"), spawn(*command, cwd=cbpfprof.folder).at_gate().pid)

    assert [program["name"] for program in programs].count(taker) == 2
    assert max(map(verifier_steps, programs)) < VERIFIER_MAX_STEPS / 5


def calls_in(objdump, path):
    """The callees of each function. A call within .text goes by instruction number."""
    lines = subprocess.check_output([objdump, "-dr", path], text=True).splitlines()
    callees, by_number = {}, {}
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("Disassembly of section"):
            is_shared = line.endswith(" .text:")
        elif label := re.match(r"([0-9a-f]+) <(?!LBB)(\w+)>:", line):
            calls = callees[label[2]] = set()
            by_number |= {int(label[1], 16) // 8: label[2]} if is_shared else {}
        elif call := re.match(r"\s*(\d+):\s+85 10 .*call (-?\w+)", line):
            symbol = re.search(r"R_BPF_64_32\s+(\S+)", following)
            number = int(call[2], 0) + 1 + (0 if symbol else int(call[1]))
            calls.add(symbol[1] if symbol and symbol[1] != ".text" else number)
    return {name: {by_number.get(c, c) for c in calls} for name, calls in callees.items()}


def test_calls_nest_no_deeper_than_old_kernels_allow(tool):
    objects = sorted(PROGRAM.parent.glob("bpf/*_walker.bpf.o"))
    if not objects:
        pytest.skip("the program is not in its build folder")
    for path in objects:
        callees = calls_in(tool("llvm-objdump"), path)

        def deepest(name, callees=callees):
            return [name, *max(map(deepest, callees[name]), key=len, default=[])]

        assert 5 < len(deepest("on_hit_0")) <= OLD_VERIFIER_MAX_DEPTH, deepest("on_hit_0")
        for name in ("on_heap_hook", "on_alloc_probe"):
            assert 5 < len(deepest(name)) <= OLD_VERIFIER_MAX_DEPTH, deepest(name)
