"""A Go program's heap profile is the one that it would serve itself."""

import subprocess
from collections import defaultdict

import pytest

from harness.go import EXTERNAL, INSTALLED, IS_THOROUGH, PIE, RELEASES, SOURCES, STRIPPED, Go
from harness.heap import long
from harness.pprof import Profile

MIB = 1 << 20
ALLOC_SPACE, INUSE_SPACE = 1, 3
KNOWN = {"main.keep", "main.churn", "main.fillTable", "main.descend", "main.shelf.stock"}


@pytest.fixture
def go(tool, tmp_path, privileged):
    return Go(tool("go"), tmp_path)


@pytest.fixture(params=RELEASES if IS_THOROUGH else [INSTALLED])
def release(request, tool, tmp_path, privileged):
    return Go(tool("go"), tmp_path, request.param)


def record(cbpfprof, *arguments):
    path = cbpfprof.folder / "ours.pb.gz"
    result = cbpfprof.run("--heap", "--pprof", path, *arguments)
    assert result.returncode == 0, result.stderr
    return Profile(path).samples, result.stderr


def by_stack(samples):
    """Go does not mark the stacks that it has cut."""
    sums = defaultdict(lambda: [0] * 4)
    for sample in samples:
        stack = tuple((f.name, f.line) for f in sample.frames if f.name != "[truncated]")
        if any(sample.values):
            sums[stack] = [a + b for a, b in zip(sums[stack], sample.values, strict=True)]
    return dict(sums)


def assert_equal(ours, own_path, test=None):
    own = Profile(own_path).samples
    assert {name for sample in own for name in sample.names} >= KNOWN
    assert by_stack(ours.where(test)) == by_stack(own.where(test))


def total(samples, name, index=INUSE_SPACE):
    return sum(sample.values[index] for sample in samples.under(name))


@pytest.mark.parametrize(
    "flags",
    [
        [STRIPPED],
        pytest.param([], marks=[] if IS_THOROUGH else long),
        pytest.param([STRIPPED, PIE], marks=[] if IS_THOROUGH else long),
        pytest.param([EXTERNAL, PIE], marks=[] if IS_THOROUGH else long),
    ],
    ids=" ".join,
)
def test_a_command_has_the_profile_that_it_wrote_itself(cbpfprof, release, tmp_path, flags):
    ours, stderr = record(cbpfprof, "--", release.build("hoard", *flags), "exit", tmp_path / "own")
    assert_equal(ours.where(lambda s: any(f.line for f in s.frames)), tmp_path / "own")
    assert "warning" not in stderr
    assert ours.under("main.descend", "[truncated]")
    assert not ours.under("main.keep", "[truncated]")
    inlined = ours.under("main.keep", "main.block")[0].frames
    assert inlined[0].address == inlined[2].address


def test_a_running_process_has_the_profile_that_it_wrote(cbpfprof, release, spawn, tmp_path):
    target = spawn(release.build("hoard", STRIPPED), "wait", tmp_path / "own").at_gate()
    target.stdin.write(b"quietly\n")  # Go does not publish this yet
    target.at_gate()
    ours, stderr = record(cbpfprof, "-p", target.pid, "-d", "0.1", "--heap-rate", "4K")
    assert_equal(ours, tmp_path / "own")
    assert ours.label_values("pid") == {target.pid}
    assert "Go's own rate of 524288 bytes holds" in stderr


def test_before_its_first_collection_all_allocations_show(cbpfprof, release, spawn, tmp_path):
    target = spawn(release.build("hoard", STRIPPED), "young", tmp_path / "own").at_gate()
    ours, _ = record(cbpfprof, "-p", target.pid, "-d", "0.1")
    target.finish()
    assert_equal(ours, tmp_path / "own", lambda sample: KNOWN & set(sample.names))


def test_the_rate_of_a_command_is_honoured(cbpfprof, go, tmp_path):
    command = [go.build("hoard", STRIPPED), "exit", tmp_path / "own"]
    ours, _ = record(cbpfprof, "--heap-rate", 1, "--", *command)
    assert_equal(ours, tmp_path / "own")
    assert total(ours.under("main.keep"), "main.block") == 256 * 64 * 1024


def test_the_briefest_programs_count_under_a_wrapper(cbpfprof, release):
    program = release.build("brief", STRIPPED)
    ours, _ = record(cbpfprof, "--", "sh", "-c", f"for i in 1 2 3 4 5; do {program}; done")
    assert total(ours, "main.main") == 5 * 16 * MIB
    assert len(ours.under("main.main").label_values("pid")) == 5


def test_a_killed_process_shows_what_go_had_yet_to_publish(cbpfprof, go, spawn, tmp_path):
    target = spawn(go.build("hoard", STRIPPED), "wait", tmp_path / "own").at_gate()
    target.stdin.write(b"quietly\n")
    target.at_gate()
    ours, _ = record(cbpfprof, "-p", target.pid, "--", "sh", "-c", f"kill -9 {target.pid}; sleep .2")
    assert target.wait() == -9
    assert total(ours, "main.grow") // MIB == 8


def test_a_program_that_samples_nothing_is_named_with_the_fix(cbpfprof, release):
    program = release.build("unread", STRIPPED)
    result = cbpfprof.run("--heap", "--pprof", "ours.pb.gz", "--", program)
    (line,) = [line for line in result.stderr.splitlines() if "linker" in line]
    assert str(program) in line
    assert 'import _ "net/http/pprof"' in line


@long
def test_go_run_counts_the_program_that_it_built(cbpfprof, go, tmp_path):
    command = cbpfprof.command("--heap", "--pprof", tmp_path / "ours", "--", go.program, "run")
    subprocess.run([*command, "./brief"], cwd=SOURCES, env=go.environment, check=True)
    assert total(Profile(tmp_path / "ours").samples.where(comm="brief"), "main.main") == 16 * MIB
