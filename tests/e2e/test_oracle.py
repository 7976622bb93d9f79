"""The walk against a shadow stack, at every instruction of real programs.

`make test` runs the short cases. `make test-oracle` adds the long ones, with a seed of its own.
"""

import os
import signal
import subprocess

import pytest

from harness.oracle import step
from harness.workloads import NO_FRAME_POINTERS, NO_TABLES, SOURCES, compile_for_musl

LONG_SEED = os.environ.get("CBPFPROF_ORACLE_SEED")
SIGNALS = ("--seed", LONG_SEED or 1, "--signal", int(signal.SIGUSR1))
long = pytest.mark.skipif(not LONG_SEED, reason="takes long: run `make test-oracle`")


def assert_never_wrong(verdicts, right_share):
    assert verdicts.wrong == 0, verdicts.report
    assert verdicts.right + verdicts.marked > 20_000
    assert verdicts.right_share >= right_share, verdicts.report


def test_signals_jumps_threads_and_the_loader(workload):
    program = workload("stepped", NO_FRAME_POINTERS, "-DOPAQUE", "-Wl,-z,lazy")

    assert_never_wrong(step(*SIGNALS, program), 0.99)


def test_the_oracle_catches_a_guess_by_the_frame_pointer(workload):
    verdicts = step("--guess", workload("stepped", "-DOPAQUE", "-static"))

    # opaque_leaf has at least four instructions, and runs in two threads.
    assert verdicts.wrong >= 8


def test_an_exception(workload):
    assert_never_wrong(step(workload("throws.cc", "-static-pie"), 0), 0.9)


@long
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("flags", "right_share"),
    [
        (("-O0",), 0.99),
        (("-O1", "-static"), 0.99),
        (("-O2", "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer", "-no-pie"), 0.99),
        (("-O3", "-fcf-protection", "-fstack-clash-protection", "-fstack-protector-all"), 0.99),
        (("-Os", "-static"), 0.99),
        (("-O0", "-static", *NO_TABLES), 0.99),
        (("-O2", "-static", *NO_TABLES), 0.99),
        (("-O2", "-static", "-fno-omit-frame-pointer", *NO_TABLES), 0.99),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_a_build(tool, tmp_path, compiler, flags, right_share):
    source, program = SOURCES / "stepped.c", tmp_path / "stepped"
    build = [tool(compiler), "-D_GNU_SOURCE", "-DOPAQUE", "-pthread", *flags, source]
    subprocess.run([*build, "-o", program], check=True)

    assert_never_wrong(step(*SIGNALS, program), right_share)


@long
@pytest.mark.parametrize(("option", "right_share"), [("--fp", 0), ("--no-cfi", 0.9)])
def test_without_call_frame_information(workload, option, right_share):
    """The C library keeps no frames, so little is whole by frame pointers."""
    assert_never_wrong(step(option, *SIGNALS, workload("stepped", "-DOPAQUE")), right_share)


@long
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now -fcf-protection", "-static"])
def test_a_linkers_stubs(workload, tool, linker, flags):
    tool(f"ld.{linker}")
    program = workload("stepped", NO_FRAME_POINTERS, f"-fuse-ld={linker}", *flags.split())

    assert_never_wrong(step(program), 0.99)


@long
@pytest.mark.parametrize("flags", ["-static", "-pie", "-static -Os -fstack-clash-protection"])
def test_musl(tool, tmp_path, flags):
    tool("musl-gcc")
    program = compile_for_musl(tmp_path, "library_calls", "-s", *NO_TABLES, *flags.split())

    assert_never_wrong(step(*SIGNALS, program, 2), 0.99)


def step_midway(*command):
    return step("--after-ms", 700 + int(LONG_SEED) % 100, "--steps", 500_000, *command)


@long
@pytest.mark.parametrize(("flags", "size"), [("-lgmp", 400), ("-DBLAS -lopenblas", 70)])
def test_assembly_for_numbers(workload, flags, size):
    program = workload("numbers", NO_FRAME_POINTERS, *flags.split())

    assert_never_wrong(step_midway(program, size, 600_000), 0.99)


@long
@pytest.mark.parametrize("codec", ["libx264", "libx265", "libdav1d"])
def test_a_codec(tool, tmp_path, codec):
    """Each is told to work in the main thread."""
    ffmpeg = [tool("ffmpeg"), "-v", "quiet", "-filter_threads", "1"]
    noise = ["-f", "lavfi", "-i", "testsrc2=size=128x96,noise=alls=20:allf=t"]
    options = [*noise, "-c:v", codec, "-x265-params", "pools=none:frame-threads=1:log-level=0"]
    if codec == "libdav1d":
        video = tmp_path / "av1.ivf"
        subprocess.run([*ffmpeg, *noise, "-t", "1", "-c:v", "libsvtav1", video], check=True)
        options = ["-threads", 1, "-c:v", codec, "-stream_loop", -1, "-i", video]

    assert_never_wrong(step_midway(*ffmpeg, *options, "-threads", 1, "-f", "null", "-"), 0.98)


@long
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_an_exception_through_shared_libraries(tool, tmp_path, compiler):
    program = tmp_path / "throws"
    subprocess.run([tool(compiler), "-O2", SOURCES / "throws.cc", "-o", program], check=True)

    assert_never_wrong(step(program, 0), 0.99)


@long
@pytest.mark.parametrize(("options", "right_share"), [((), 0.98), (("--fp",), 0.3)], ids=["", "fp"])
def test_go(tool, tmp_path, options, right_share):
    build = [tool("go"), "build", "-o", tmp_path / "stepped", "./stepped"]
    subprocess.run(build, cwd=SOURCES / "go", env=os.environ | {"CGO_ENABLED": "0"}, check=True)

    assert_never_wrong(step(*options, "--steps", 2_000_000, tmp_path / "stepped"), right_share)


@long
@pytest.mark.parametrize(
    "command",
    [
        ("python3", "-ISc", "print(sorted(range(99), key=str))"),
        ("perl", "-e", "eval { die }; print sort 1 .. 99"),
        ("bash", "-c", "f() { return 3; }; f; echo $((7 ** 9))"),
        ("sqlite3", ":memory:", "select printf('%f', 1e300 / 3)"),
    ],
    ids=lambda command: command[0],
)
def test_a_program_of_the_system(tool, command):
    program = f"/usr/bin/{command[0]}"

    assert_never_wrong(step("--steps", 2_000_000, tool(program), *command[1:]), 0.99)
