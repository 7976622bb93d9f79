"""Code without frame pointers has exact stacks, down to the entry, from its first sample on.

Userspace finishes a process's first stacks, and the kernel the later ones. Tests that take
`either_build` also run with KERNEL_UNWIND=0, where userspace finishes them all.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.large_library import FUNCTION_BYTES, TEXT_OFFSET, write_large_library
from harness.processes import SLOWNESS
from harness.profiler import Profiler
from harness.programs import DISTRIBUTION_PROGRAMS
from harness.stacks import (
    MAIN,
    THREAD,
    TRUNCATED,
    file_offset,
    is_cut_from,
    is_whole,
    misses,
    shape,
    shapes_from,
    whole_share,
)
from harness.workloads import NO_FRAME_POINTERS, ROOT

pytestmark = pytest.mark.usefixtures("privileged")

MIB = 1 << 20
MS = 150


def make(build, *arguments):
    command = ["make", "-C", ROOT, f"BUILD={build}", "CFLAGS=-O0", *arguments]
    environment = {"PATH": os.environ["PATH"]}
    return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="session")
def userspace_build(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    make(build, "KERNEL_UNWIND=0")
    return build / "cbpfprof"


@pytest.fixture(params=["default", "userspace"])
def either_build(request, tmp_path):
    if request.param == "default":
        return Profiler(tmp_path)
    return Profiler(tmp_path, request.getfixturevalue("userspace_build"))


@pytest.fixture
def frames(workload):
    return workload("frames", NO_FRAME_POINTERS, "-Wl,-z,lazy")


def assert_exact(run, expected, at_least=MS // 2):
    """Every stack that holds the first frame of `expected` goes on just like it."""
    stacks = shapes_from(run.samples, expected[0])
    assert set(stacks) == {expected}, run.stats["truncated"]
    assert stacks[expected] > at_least
    assert whole_share(run.samples.under(expected[0])) == 1
    # A stack that broke off before that frame would not be among those.
    assert whole_share(run.samples) > 0.9, misses(run.samples)


def test_the_kernel_takes_over_from_userspace(cbpfprof, frames):
    run = cbpfprof.record("--", frames, "hot", 1000)

    assert_exact(run, ("hot", *MAIN), at_least=500)
    assert 0 < run.stats["stack_copies"] < run.samples.total / 2
    assert run.stats["tables_loaded"] > 0


def test_without_the_kernel_walk_userspace_finishes_every_stack(userspace_build, frames, tmp_path):
    run = Profiler(tmp_path, userspace_build).record("--", frames, "hot", 300)

    assert_exact(run, ("hot", *MAIN))
    assert run.stats["stack_copies"] >= run.samples.under("hot").total
    assert run.stats["tables_loaded"] == 0


def test_changing_the_build_option_compiles_again(tmp_path):
    objects = [tmp_path / "obj/userspace/cli/main.o", tmp_path / "bpf/sampler.debug.o"]
    make(tmp_path, *objects)

    assert make(tmp_path, "--silent", "KERNEL_UNWIND=1", *objects) == ""
    commands = make(tmp_path, "V=1", "KERNEL_UNWIND=0", *objects)
    assert commands.count("-DKERNEL_UNWIND=0") == 2


def test_frame_pointer_mode_copies_no_stack_and_loads_no_table(cbpfprof, frames):
    run = cbpfprof.record("--unwind", "fp", "--", frames, "hot", MS)

    assert run.stats["stack_copies"] == run.stats["tables_loaded"] == 0
    assert run.samples.under("hot").share(TRUNCATED) == 1


SHAPES = {
    "calls_leaf": ("tiny_leaf", "calls_leaf", *MAIN),
    "with_alloca": ("hot", "with_alloca", *MAIN),
    "over_aligned": ("hot", "over_aligned", *MAIN),
    "realigned": ("hot", "realigned", *MAIN),
    "in_signal": ("hot", "handler", "libc", "in_signal", *MAIN),
    "nested_signals": ("hot", "handler", "libc", "outer_handler", "libc", "nested_signals", *MAIN),
    "first_instruction": ("hot", "handler", "libc", "traps_at_once", "first_instruction", *MAIN),
    "last_instruction": ("hot", "never_returns", "last_instruction", *MAIN),
    "in_thread": ("hot", "thread_main", *THREAD),
    "in_fork": ("hot", "in_fork", *MAIN),
    "through_jit": ("hot", "anonymous", "through_jit", *MAIN),
    "without_cfi": ("hot", "without_cfi", *MAIN),
    "frame_in_rbx": ("hot", "frame_in_rbx", *MAIN),
    "saved_stack_pointer": ("hot", "saved_stack_pointer", *MAIN),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_stack_is_exact(either_build, frames, name):
    assert_exact(either_build.record("--", frames, name, MS), SHAPES[name], at_least=MS // 4)


def test_a_leaf_without_a_frame_keeps_its_caller_among_frame_pointers(cbpfprof, workload):
    program = workload("frames", "-momit-leaf-frame-pointer")

    assert_exact(cbpfprof.record("--", program, "calls_leaf", MS), SHAPES["calls_leaf"], MS // 4)


@pytest.mark.parametrize(
    "expected",
    [
        ("hot", *["descend"] * 250, "large_frame", *["descend"] * 250, "recursion", *MAIN),
        ("hot", "sparse_frame", *MAIN),
        ("hot", "huge_frame", *MAIN),
    ],
    ids=["500 frames and 128 KiB", "128 KiB never touched", "a frame larger than a copy"],
)
def test_a_large_stack_is_whole_from_the_first_sample(either_build, frames, expected):
    # At this rate, copies of every stack fit the budget.
    run = either_build.record("-F", 109, "--", frames, expected[-len(MAIN) - 1], 300)

    assert_exact(run, expected, at_least=20)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("megabyte", ("hot", *["wide"] * 256, "megabyte", *MAIN)),
        ("alternate_stack", ("hot", "handler", "libc", "alternate_stack", *MAIN)),
    ],
    ids=["deeper than the copy", "sigaltstack"],
)
def test_a_stack_that_no_copy_holds_is_soon_whole(cbpfprof, frames, name, expected):
    run = cbpfprof.record("-F", 199, "--", frames, name, 800)

    stacks = shapes_from(run.samples, "hot")
    assert stacks.pop(expected, 0) > 0.75 * run.samples.total, run.stats["truncated"]
    assert all(is_cut_from(stack, expected) for stack in stacks)


def test_a_coroutines_stack_ends_where_it_began(either_build, frames):
    run = either_build.record("--", frames, "in_context", MS)

    stacks = shapes_from(run.samples, "hot")
    assert set(stacks) == {("hot", "coroutine", "libc")}
    assert stacks.total() > MS / 2


def in_kernel_under(*names):
    return lambda s: any(f.in_kernel and any(n in f.name for n in names) for f in s.frames)


@pytest.mark.parametrize(
    ("name", "is_there"),
    [
        ("page_faults", in_kernel_under("page_fault")),
        ("system_calls", in_kernel_under("do_syscall")),
        ("reads_clock", lambda s: "vdso" in shape(s)),
        ("binds_lazily", lambda s: "ld.so" in shape(s)),
        ("vforks", in_kernel_under("vfork", "kernel_clone")),
    ],
    ids=["page fault", "system call", "vdso", "lazy binding", "vfork"],
)
def test_a_sample_outside_the_program_leads_back_into_it(either_build, frames, name, is_there):
    run = either_build.record("-F", 1999, "--", "env", "LD_BIND_NOT=1", frames, name, 200)

    samples = run.samples.where(comm="frames")
    assert set(shapes_from(samples, name)) == {(name, *MAIN)}
    assert samples.under(name).where(is_there).total > 20
    assert whole_share(samples) > 0.98, misses(samples)


@pytest.mark.parametrize(
    "flags", ["-Wl,-z,lazy", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"]
)
def test_a_sample_in_a_plt_stub_is_whole(cbpfprof, workload, tool, flags):
    if flags.startswith("-fuse-ld="):
        tool(flags.replace("-fuse-ld=", "ld."))
    program = workload("places", NO_FRAME_POINTERS, *flags.split())
    run = cbpfprof.record("-F", 2999, "--", program, "plt", 300)

    assert_exact(run, ("labs@plt", "in_plt", *MAIN), at_least=0)


def test_a_constructor_leads_to_the_dynamic_linkers_entry(either_build, workload):
    library = workload("early", NO_FRAME_POINTERS, "-shared", "-fPIC")
    run = either_build.record("--", "env", f"LD_PRELOAD={library}", "true")

    (stack,) = shapes_from(run.samples, "before_main")
    assert set(stack[1:]) == {"ld.so"}
    assert whole_share(run.samples.under("before_main")) == 1


def test_stacks_are_whole_while_exceptions_are_thrown(either_build, workload):
    run = either_build.record("--", workload("throws.cc", NO_FRAME_POINTERS), 400)

    assert run.samples.where(lambda s: "_Unwind_RaiseException" in s.names).total > 50
    assert whole_share(run.samples) > 0.97, misses(run.samples)
    assert run.samples.where(lambda s: shape(s)[-len(MAIN) :] == MAIN).total > 300


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("flags", ["-pie -fPIE", "-no-pie", "-static", "-Wl,--no-eh-frame-hdr"])
def test_every_way_of_linking_gives_the_same_stack(cbpfprof, workload, tool, linker, flags):
    tool(f"ld.{linker}")
    program = workload("spin", NO_FRAME_POINTERS, f"-fuse-ld={linker}", *flags.split())

    assert_exact(cbpfprof.record("--", program, MS), ("hot", *MAIN))


def test_a_stack_crosses_two_executable_segments(either_build, workload):
    program = workload("frames", NO_FRAME_POINTERS, "-Wl,--section-start=far_text=0x4000000")
    assert subprocess.check_output(["readelf", "-lW", program], text=True).count(" R E ") == 2

    assert_exact(either_build.record("--", program, "far_away", MS), ("hot", "far_away", *MAIN))


@pytest.mark.parametrize("compression", ["none", "zlib"])
def test_debug_frame_serves_where_it_is_all_there_is(cbpfprof, workload, compression):
    flags = ["-g", f"-gz={compression}", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
    program = workload("paths", NO_FRAME_POINTERS, *flags)
    assert ".debug_frame" in subprocess.check_output(["readelf", "-SW", program], text=True)

    assert_exact(cbpfprof.record("--", program, MS, 0, 0), ("pad", *MAIN))


def test_a_library_of_100_mb_has_whole_stacks_all_over(cbpfprof, workload, tmp_path):
    library = tmp_path / "liblarge.so"
    arguments = write_large_library(library)
    assert library.stat().st_size > 100e6

    run = cbpfprof.record("--", workload("roam", NO_FRAME_POINTERS), 2000, *arguments)

    visits = run.samples.where(lambda s: s.names[0] == "visit")
    assert visits.total > 1000
    for sample in visits:
        start = file_offset(sample.frames[1])
        start -= (start - TEXT_OFFSET) % FUNCTION_BYTES
        assert shape(sample) == ("visit", f"liblarge.so+{start:#x}", *MAIN)
    library.unlink()


@pytest.mark.parametrize("name", DISTRIBUTION_PROGRAMS)
def test_the_distributions_own_programs_have_whole_stacks(cbpfprof, spawn, tool, name):
    command = DISTRIBUTION_PROGRAMS[name]
    tool(command[0])
    with cbpfprof.recording("-a", "-F", 997 // SLOWNESS) as run:
        spawn(*command, stdout=subprocess.DEVNULL).wait()

    samples = run.samples.where(comm=name)
    assert samples.total > 200 // SLOWNESS
    assert whole_share(samples) >= 0.99, (misses(samples), run.stats["truncated"])


def test_hundreds_of_brief_processes_from_new_files_have_whole_stacks(cbpfprof, workload, tmp_path):
    image, script = workload("spin", NO_FRAME_POINTERS).read_bytes(), []
    notes = subprocess.check_output(["readelf", "-n", workload("spin", NO_FRAME_POINTERS)])
    build_id = bytes.fromhex(re.findall(r"Build ID: (\w+)", notes.decode())[0])
    for index in range(300):
        path = tmp_path / f"brief{index}"
        path.write_bytes(image.replace(build_id, index.to_bytes(len(build_id), "big")))
        path.chmod(0o755)
        script.append(f"{path} {4 + index % 16}")

    run = cbpfprof.record("--", "sh", "-ec", "\n".join(script))

    brief = run.samples.where(lambda s: s.labels["comm"].startswith("brief"))
    assert len(brief.label_values("comm")) > 290
    assert whole_share(brief) >= 0.95, (misses(brief), run.stats["truncated"])
    assert shapes_from(brief, "hot")[("hot", *MAIN)] >= 0.99 * brief.under("hot").total


@pytest.fixture
def plugins(workload):
    """Two libraries of one size, with different frames at the same addresses."""
    flags = [NO_FRAME_POINTERS, "-shared", "-fPIC"]
    return [
        workload("plugin", *flags, "-DHOT=lib_a", "-DFRAME_WORDS=200"),
        workload("plugin", *flags, "-DHOT=lib_b", "-DFRAME_WORDS=400"),
    ]


@pytest.mark.parametrize(("rounds", "ms"), [(2, 200), (150, 2)], ids=["slowly", "quickly"])
def test_a_library_does_not_inherit_the_rules_of_the_one_before_it(
    cbpfprof, workload, plugins, rounds, ms
):
    run = cbpfprof.record("--", workload("plugin_host", NO_FRAME_POINTERS), rounds, ms, *plugins)

    assert int(run.stdout) == rounds, "the libraries did not share an address"
    assert run.samples.under("exported_neighbour").total == 0
    for name, phase in {"lib_a": "first_phase", "lib_b": "second_phase"}.items():
        expected, stacks = (name, "plugin_run", phase, *MAIN), shapes_from(run.samples, name)
        assert stacks.pop(expected, 0) > rounds * ms / 2, run.stats["truncated"]
        assert all(is_cut_from(stack, expected) for stack in stacks), stacks


def test_at_a_low_rate_only_the_first_change_of_library_cuts_stacks(cbpfprof, workload, plugins):
    host = workload("plugin_host", NO_FRAME_POINTERS, "-DUNMAPS=10")
    run = cbpfprof.record("-F", 29, "--", host, 2, 2200, *plugins)

    assert int(run.stdout) == 2, "the libraries did not share an address"
    stacks = shapes_from(run.samples, "lib_a")
    assert stacks.pop(("lib_a", "plugin_run", "first_phase", *MAIN), 0) > 60
    assert not stacks, run.stats["truncated"]


def test_a_stripped_function_is_one_frame(cbpfprof, workload, tmp_path):
    full, stripped = workload("frames", NO_FRAME_POINTERS), tmp_path / "app"
    subprocess.run(["strip", "-o", stripped, full], check=True)
    table = re.findall(r"(\w+) T (\w+)", subprocess.check_output(["nm", full], text=True))
    unnamed = {name: f"app+{int(address, 16):#x}" for address, name in table}

    run = cbpfprof.record("--", stripped, "calls_leaf", 300)

    expected = tuple(unnamed.get(name, name) for name in SHAPES["calls_leaf"])
    assert_exact(run, expected)
    leaves = run.samples.where(lambda s: s.names[0] in expected[:2])
    assert leaves.total > 0.9 * run.samples.total
    assert len({sample.frames[0].address for sample in leaves}) > 2


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("restores_nothing", ["corrupt_table"]),
        ("odd_expression", ["unsupported_rule"]),
        ("circular", ["bad_frame", "corrupt_table", "unsupported_rule"]),
        ("beyond_the_stack", ["stack_read", "copy_short", "bad_frame"]),
        ("returns_to_data", ["not_code"]),
        ("returns_to_zero", ["not_code", "bad_frame"]),
    ],
)
def test_false_call_frame_information_ends_the_stack(either_build, frames, name, reasons):
    run = either_build.record("--", frames, name, MS)

    stacks = shapes_from(run.samples, "hot")
    assert set(stacks) == {("hot", name, TRUNCATED)}
    assert sum(run.stats["truncated"][reason] for reason in reasons) >= stacks.total() > MS / 2


def test_a_stack_that_is_not_in_memory_is_truncated(either_build, frames):
    run = either_build.record("--", frames, "paged_out", MS)

    stacks = shapes_from(run.samples, "hot")
    assert set(stacks) == {("hot", "drop_callers", "paged_out", TRUNCATED)}
    assert stacks.total() > MS / 2


@pytest.mark.parametrize("section", [".eh_frame", ".eh_frame_hdr"])
@pytest.mark.parametrize("filler", [b"\xff", b"\x00", b"\x10\x00\x00\x00"], ids=bytes.hex)
def test_a_damaged_section_invents_no_frame(cbpfprof, frames, tmp_path, section, filler):
    listing = subprocess.check_output(["readelf", "-SW", frames], text=True)
    place = re.findall(rf" {section} +\w+ +\w+ (\w+) (\w+)", listing)[0]
    offset, size = (int(number, 16) for number in place)
    image = bytearray(frames.read_bytes())
    image[offset + 12 : offset + size] = (filler * size)[: size - 12]
    damaged = Path(shutil.copy(frames, tmp_path / "damaged"))
    damaged.write_bytes(image)

    run = cbpfprof.record("--", damaged, "calls_leaf", MS)

    expected, stacks = SHAPES["calls_leaf"], shapes_from(run.samples, "tiny_leaf")
    assert stacks.total() > MS / 4
    assert all(stack == expected or is_cut_from(stack, expected) for stack in stacks), stacks


def test_a_fork_storm_stays_within_the_copy_budget(cbpfprof, frames):
    run = cbpfprof.record("-F", 9973, "--", frames, "fork_storm", 600)

    budget = os.cpu_count() * (8 * MIB + 32 * MIB * run.profile.duration_ns / 1e9)
    assert 0 < run.stats["stack_copy_bytes"] <= budget
    assert run.stats["stack_copies"] * 8192 <= budget
    assert run.stats["truncated"]["copy_budget"] > 0
    kept = run.samples.where(lambda s: s.names[-1] not in (TRUNCATED, "[lost]"))
    assert all(map(is_whole, kept)), misses(kept)
