"""A Go program's heap profile is the one that it would serve itself."""

import subprocess
from collections import defaultdict

import pytest

from harness.agent import Agent
from harness.cgroups import new_container_id, own_cgroups
from harness.go import EXTERNAL, INSTALLED, IS_THOROUGH, PIE, RELEASES, SOURCES, STRIPPED, Go
from harness.heap import long
from harness.pprof import Profile

MIB = 1 << 20
ALLOC_SPACE, INUSE_SPACE = 1, 3
KNOWN = {"main.keep", "main.churn", "main.fillTable", "main.descend", "main.shelf.stock"}

# `make test-go` runs these too.
slow = pytest.mark.skipif(False, reason="") if IS_THOROUGH else long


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


def is_known(sample):
    return KNOWN & set(sample.names)


def total(samples, name, index=INUSE_SPACE):
    return sum(sample.values[index] for sample in samples.under(name))


@pytest.mark.parametrize(
    "flags",
    [
        [STRIPPED],
        pytest.param([], marks=slow),
        pytest.param([STRIPPED, PIE], marks=slow),
        pytest.param([EXTERNAL, PIE], marks=slow),
    ],
    ids=" ".join,
)
def test_a_command_has_the_profile_that_it_wrote_itself(cbpfprof, release, tmp_path, flags):
    ours, stderr = record(cbpfprof, "--", release.build("hoard", *flags), "exit", tmp_path / "own")
    assert_equal(ours, tmp_path / "own", is_known if EXTERNAL in flags else None)
    assert not ours.under("runtime.callCgoMmap")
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


@slow
def test_before_its_first_collection_all_allocations_show(cbpfprof, release, spawn, tmp_path):
    target = spawn(release.build("hoard", STRIPPED), "young", tmp_path / "own").at_gate()
    ours, _ = record(cbpfprof, "-p", target.pid, "-d", "0.1")
    target.finish()
    assert_equal(ours, tmp_path / "own", is_known)


def test_the_rate_of_a_command_is_honoured(cbpfprof, go, tmp_path):
    command = [go.build("hoard", STRIPPED), "exit", tmp_path / "own"]
    ours, _ = record(cbpfprof, "--heap-rate", 1, "--", *command)
    assert_equal(ours, tmp_path / "own")
    assert total(ours.under("main.keep"), "main.block") == 256 * 64 * 1024
    assert len(by_stack(ours.under("main.branch"))) == 4096


def test_the_briefest_programs_count_under_a_wrapper(cbpfprof, release):
    program = release.build("brief", STRIPPED)
    ours, _ = record(cbpfprof, "--", "sh", "-c", f"for i in 1 2 3 4 5; do {program}; done")
    assert total(ours, "main.main") == 5 * 16 * MIB
    assert len(ours.under("main.main").label_values("pid")) == 5


def test_a_killed_process_shows_what_go_had_yet_to_publish(cbpfprof, go, spawn, tmp_path):
    target = spawn(go.build("hoard", STRIPPED), "wait", tmp_path / "own").at_gate()
    target.stdin.write(b"quietly\n")
    target.at_gate()
    ours, _ = record(
        cbpfprof, "-p", target.pid, "--", "sh", "-c", f"kill -9 {target.pid}; sleep .2"
    )
    assert target.wait() == -9
    assert total(ours, "main.grow") // MIB == 8


def test_a_program_that_samples_nothing_is_named_with_the_fix(cbpfprof, release, tmp_path):
    program = release.build("unread", STRIPPED)
    result = cbpfprof.run("--heap", "--pprof", "ours.pb.gz", "--", program)
    (line,) = result.stderr.splitlines()
    assert any("linker" in comment for comment in Profile(tmp_path / "ours.pb.gz").comments)
    assert str(program) in line
    assert 'import _ "net/http/pprof"' in line


def test_an_agents_allocations_add_up_from_its_start(cbpfprof, go, spawn, tmp_path):
    target = spawn(go.build("hoard", STRIPPED), "wait", tmp_path / "own").at_gate()
    flags = ["--collect", "heap", "-p", target.pid, "--listen", "127.0.0.1:0", "--store", "store"]
    with Agent(tmp_path, *flags) as agent:
        for _ in range(3):
            agent.fetch("/debug/pprof/heap")
            target.release()
            target.at_gate()
        agent.stop()
    result = cbpfprof.run(
        "query", "--store", "store", "--sample-type", "inuse_space", "-o", "a.pb.gz"
    )
    assert result.returncode == 0, result.stderr
    samples = Profile(tmp_path / "a.pb.gz").samples
    assert total(samples, "main.grow", ALLOC_SPACE) // MIB == 24
    assert total(samples, "main.grow") // MIB == 24
    assert total(samples, "main.keep", ALLOC_SPACE) == 0
    assert total(samples, "main.keep") == total(Profile(tmp_path / "own").samples, "main.keep")


def test_a_read_that_fails_does_not_look_like_freed_memory(cbpfprof, go, spawn, tmp_path):
    program = go.build("hoard")
    symbols = [line.split() for line in go.run("tool", "nm", program).splitlines()]
    (address,) = (fields[0] for fields in symbols if fields[-1] == "runtime.mbuckets")
    target = spawn(program, "wait", tmp_path / "own").at_gate()
    flags = ["--collect", "heap", "-p", target.pid, "--listen", "127.0.0.1:0", "--store", "store"]
    with Agent(tmp_path, *flags) as agent:
        agent.fetch("/debug/pprof/heap")
        target.stdin.write(f"damage {address}\n".encode())
        target.at_gate()
        agent.stop()
        assert "shown as it was last read" in agent.log
    result = cbpfprof.run(
        "query", "--store", "store", "--sample-type", "inuse_space", "-o", "a.pb.gz"
    )
    assert result.returncode == 0, result.stderr
    samples = Profile(tmp_path / "a.pb.gz").samples
    assert total(samples, "main.keep") == total(Profile(tmp_path / "own").samples, "main.keep")
    assert total(samples, "main.keep", ALLOC_SPACE) == 0


@slow
def test_a_container_has_only_its_own_processes(cbpfprof, go, spawn, tmp_path):
    program, container = go.build("hoard", STRIPPED), new_container_id()
    spawn(program, "wait", tmp_path / "other").at_gate()
    with own_cgroups() as cgroups:
        enter = cgroups.prefix(f"docker-{container}.scope")
        target = spawn(*enter, program, "wait", tmp_path / "own").at_gate()
        try:
            ours, _ = record(cbpfprof, "--container", container, "-d", "0.1")
        finally:
            target.stop()
    assert_equal(ours, tmp_path / "own")
    assert ours.label_values("container_id") == {container}


@long
def test_go_run_counts_the_program_that_it_built(cbpfprof, go, tmp_path):
    command = cbpfprof.command("--heap", "--pprof", tmp_path / "ours", "--", go.program, "run")
    subprocess.run([*command, "./brief"], cwd=SOURCES, env=go.environment, check=True)
    assert total(Profile(tmp_path / "ours").samples.where(comm="brief"), "main.main") == 16 * MIB
