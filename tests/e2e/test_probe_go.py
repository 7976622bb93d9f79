"""--probe counts each call of a Go function once."""

import subprocess

import pytest

from harness.workloads import SOURCES


@pytest.fixture
def program(tool, tmp_path):
    build = [tool("go"), "build", "-buildvcs=false", "-o", tmp_path / "restarts", "./restarts"]
    subprocess.run(build, cwd=SOURCES / "go", check=True)
    return tmp_path / "restarts"


@pytest.mark.parametrize(
    ("name", "argument_sum"), [("small", sum(range(501))), ("large", 3500), ("huge", 3500)]
)
def test_a_call_that_grows_its_stack_counts_once(cbpfprof, program, name, argument_sum):
    run = cbpfprof.record("--probe", f"{program}:main.{name}", "--arg", 1, "--", program)

    assert run.samples.total == 500
    assert sum(sample.values[1] for sample in run.samples) == argument_sum
    assert {sample.names[0] for sample in run.samples} == {f"main.{name}"}


def test_a_call_through_a_wrapper_of_the_same_name_counts_once(cbpfprof, program):
    """The runtime's assembly calls schedinit, once, through a wrapper."""
    listed = cbpfprof.run("funcs", "--mangled", program, r"^runtime\.schedinit$").stdout
    assert len(listed.splitlines()) == 2

    run = cbpfprof.record("--probe", f"{program}:runtime.schedinit", "--", program)

    assert run.samples.total == 1


@pytest.mark.usefixtures("privileged")
def test_the_arguments_of_assembly_are_not_guessed(cbpfprof, program):
    result = cbpfprof.run("--probe", f"{program}:runtime.memmove", "--arg", 3, "--", program)

    assert result.returncode == 1
    assert "is written in Go's assembly" in result.stderr
