"""Go programs have names, lines, inlined calls and whole stacks, however they were linked.

The `go` that is first in PATH builds them.
"""

import os
import re
import struct
import subprocess

import pytest

from harness.processes import SLOWNESS
from harness.stacks import misses, whole_share
from harness.workloads import ROOT, build_once

pytestmark = pytest.mark.usefixtures("privileged")

SOURCES = ROOT / "tests/workloads/go"
STRIPPED = "-ldflags=-s -w"
EXTERNAL = f"{STRIPPED} -linkmode=external"
MAIN = ["main.main", "runtime.main", "runtime.goexit"]
MS = 500


@pytest.fixture
def go(tool):
    def run(*arguments):
        environment = {**os.environ, "GOFLAGS": "-buildvcs=false", "GOTOOLCHAIN": "local"}
        command = [tool("go"), *arguments]
        return subprocess.check_output(
            command, cwd=SOURCES, env=environment, stderr=subprocess.STDOUT, text=True
        )

    return run


@pytest.fixture
def build(go, tmp_path):
    def run(package, *flags):
        program = tmp_path / package
        command = ["build", *flags, "-o", program, f"./{package}"]
        return build_once(program, (package, flags), lambda: go(*command))

    return run


def share_ending_in(samples, root):
    assert samples.total >= 10, samples
    return samples.where(lambda s: s.user_names[-len(root) :] == root).total / samples.total


def assert_inlined_calls(samples):
    inner = samples.where(lambda s: s.names[0] == "main.inner")
    truth = ["main.inner", "main.middle", "main.leaf", "main.inline", *MAIN]
    assert share_ending_in(inner, truth) > 0.98, inner
    assert all(s.frames[0].address == s.frames[2].address for s in inner)


@pytest.mark.parametrize(
    "flags",
    [[], [STRIPPED], [STRIPPED, "-buildmode=pie"], [EXTERNAL], [EXTERNAL, "-buildmode=pie"]],
    ids=" ".join,
)
def test_inlined_calls_show_in_whole_stacks(cbpfprof, build, flags):
    command = [build("server", *flags), "inline", MS * SLOWNESS]
    assert_inlined_calls(cbpfprof.record("-F", 997 // SLOWNESS, "--", *command).samples)


def test_section_headers_are_not_needed(cbpfprof, build):
    program = build("server", STRIPPED)
    image = bytearray(program.read_bytes())
    struct.pack_into("<Q", image, 40, 0)
    struct.pack_into("<HH", image, 60, 0, 0)
    program.write_bytes(image)
    assert_inlined_calls(cbpfprof.record("--", program, "inline", MS).samples)


@pytest.mark.parametrize(
    ("mode", "through", "root"),
    [
        ("clock", "time.now", ["main.clock", *MAIN]),
        ("grow", "runtime.copystack", ["main.grow.func1", "runtime.goexit"]),
        ("fault", "runtime.sigpanic", ["runtime.sigpanic", "main.load", "main.fault", *MAIN]),
        ("fault", "runtime.systemstack", ["runtime.goexit"]),
        ("raise", "runtime.sigtramp", ["main.raise", *MAIN]),
        ("yield", "runtime.gosched_m", ["runtime.gosched_m", "runtime.mcall"]),
    ],
)
def test_stacks_cross_the_runtimes_switches(cbpfprof, build, mode, through, root):
    samples = cbpfprof.record("--", build("server", STRIPPED), mode, 2 * MS).samples
    assert share_ending_in(samples.under(through), root) > 0.7, misses(samples)


def test_a_server_has_whole_stacks(cbpfprof, build):
    samples = cbpfprof.record("--", build("server", STRIPPED), "serve", 4 * MS).samples
    assert whole_share(samples) > 0.95, misses(samples)


def test_go_and_c_call_each_other_while_the_stack_moves(cbpfprof, build):
    samples = cbpfprof.record("--", build("mixed"), 2 * MS).samples.under("c_spin")
    truth = ["c_spin", "main.callback", "c_outer", "main.outer", "runtime.goexit"]
    right = samples.where(lambda s: [n for n in s.names if n in truth] == truth)
    assert right.total > 0.8 * samples.total > 0, samples


def test_lines_are_right_and_the_compiler_uses_them(cbpfprof, build, go, tmp_path):
    run = cbpfprof.record("--", build("server", STRIPPED), "inline", MS)
    raw = go("tool", "pprof", "-raw", "-symbolize=none", run.path)
    lines = (SOURCES / "server/main.go").read_text().splitlines()
    for name in ("inner", "middle", "leaf"):
        start, body = (
            next(i for i, line in enumerate(lines, 1) if line.endswith(f"{part} of {name}"))
            for part in ("start", "body")
        )
        assert re.search(rf"main\.{name} \S*server/main\.go:{body}(:0)? s={start}\b", raw), raw

    flags = f"-gcflags=-pgoprofile={run.path} -d=pgodebug=3"
    log = go("build", flags, "-o", tmp_path / "optimized", "./server")
    # An edge has weight only where both names and the call's line in its function match.
    assert re.search(r'"Caller":"main\.middle","Direct":true,[^}]*"Weight":[1-9]', log), log
