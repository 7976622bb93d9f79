"""Native stacks on arm64, in both homes of the walk."""

import re
import subprocess

import pytest

from harness.oracle import Verdicts
from harness.profiler import PROGRAM
from harness.programs import SQL_ROUND
from harness.stacks import (
    MAIN,
    THREAD,
    TRUNCATED,
    is_cut_from,
    misses,
    shape,
    shapes_from,
    whole_share,
)
from harness.workloads import NO_FRAME_POINTERS

MS = 40
SIGNED = "-mbranch-protection=pac-ret+leaf+b-key"
STANDARD = "-mbranch-protection=standard"
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")

SHAPES = {
    "calls_leaf": ("tiny_leaf", "calls_leaf", *MAIN),
    "with_alloca": ("hot", "with_alloca", *MAIN),
    "realigned": ("hot", "realigned", *MAIN),
    "sparse_frame": ("hot", "sparse_frame", *MAIN),
    "in_signal": ("hot", "handler", "vdso", "in_signal", *MAIN),
    "nested_signals": ("hot", "handler", "vdso", "outer_handler", "vdso", "nested_signals", *MAIN),
    "first_instruction": ("hot", "handler", "vdso", "traps_at_once", "first_instruction", *MAIN),
    "last_instruction": ("hot", "never_returns", "last_instruction", *MAIN),
    "in_thread": ("hot", "thread_main", *THREAD),
    "in_fork": ("hot", "in_fork", *MAIN),
    "in_context": ("hot", "coroutine", "libc"),
    "frame_in_rbx": ("hot", "frame_in_rbx", *MAIN),
    "saved_stack_pointer": ("hot", "saved_stack_pointer", *MAIN),
}
# These are left by the frame pointer, so their callers need a frame record.
BY_FRAME_POINTER = {
    "through_jit": ("hot", "anonymous", "through_jit", *MAIN),
    "without_cfi": ("hot", "without_cfi", *MAIN),
}


def record_each(guest, program, names, ms, *flags):
    """One recording, and each name's samples. A run has that name as its comm."""
    script = [f"ln -sf {program} {name}; ./{name} {name} {ms}" for name in names]
    run = guest.record(*flags, "--", "sh", "-ec", "\n".join(script))
    return run, {name: run.samples.where(comm=name[:15]) for name in names}


def assert_both_homes_walked(run):
    assert run.stats["tables_loaded"] > 0
    assert 0 < run.stats["stack_copies"] < run.samples.total * 0.8


@pytest.mark.parametrize(
    "flags",
    [(NO_FRAME_POINTERS,), (STANDARD,), (NO_FRAME_POINTERS, SIGNED, "-no-pie")],
    ids=" ".join,
)
def test_stacks_are_exact(guest, workload, flags):
    truths = SHAPES | ({} if NO_FRAME_POINTERS in flags else BY_FRAME_POINTER)
    run, samples = record_each(guest, workload("frames", *flags), truths, MS)

    stacks = {name: shapes_from(samples[name], truth[0]) for name, truth in truths.items()}
    assert {name: set(found) for name, found in stacks.items()} == {
        name: {truth} for name, truth in truths.items()
    }
    assert min(found.total() for found in stacks.values()) > MS / 4
    assert_both_homes_walked(run)


def test_code_without_call_frame_information_keeps_the_caller_of_a_leaf(guest, workload):
    run = guest.record("--", workload("frames", *NO_TABLES, STANDARD), "calls_leaf", 200)

    assert set(shapes_from(run.samples, "tiny_leaf")) == {SHAPES["calls_leaf"]}
    assert set(shapes_from(run.samples, "calls_leaf")) == {SHAPES["calls_leaf"][1:]}


@pytest.mark.parametrize("flags", [(), (NO_FRAME_POINTERS,)], ids=["fp", "alloca"])
def test_a_leaf_in_assembly_has_every_caller_or_is_marked(guest, workload, flags):
    callers = ("inner", "middle", "outer", *MAIN)
    program = workload("frameless", *flags)
    script = f"for leaf in plain untold opaque; do echo | {program} $leaf {MS}; done"
    run = guest.record("--", "sh", "-ec", script)

    for leaf, rest in {"plain": callers, "untold": callers, "opaque": (TRUNCATED,)}.items():
        assert set(shapes_from(run.samples, f"{leaf}_leaf")) == {(f"{leaf}_leaf", *rest)}


def test_frame_pointers_alone_lead_through_signed_return_addresses(guest, workload):
    program = workload("frames", "-mbranch-protection=pac-ret")
    run = guest.record("--unwind", "fp", "--", program, "with_alloca", 100)

    hot = run.samples.where(lambda s: s.names[0] == "hot")
    assert {shape(sample) for sample in hot} == {SHAPES["with_alloca"]}
    assert run.stats["stack_copies"] == 0
    assert run.stats["whole_stacks"] >= hot.total > 50


def test_a_frame_pointer_that_leads_to_no_frame_record_invents_no_caller(guest, workload):
    program = workload("frames", NO_FRAME_POINTERS)
    _, samples = record_each(guest, program, BY_FRAME_POINTER, MS)

    for name, truth in BY_FRAME_POINTER.items():
        stacks = shapes_from(samples[name], "hot")
        assert stacks and all(s == truth or is_cut_from(s, truth) for s in stacks), stacks


def test_deep_stacks_and_other_stacks_are_whole(guest, workload):
    truths = {
        "recursion": ("hot", *["descend"] * 250, "large_frame", *["descend"] * 250, "recursion"),
        "megabyte": ("hot", *["wide"] * 256, "megabyte"),
        "alternate_stack": ("hot", "handler", "vdso", "alternate_stack"),
    }
    program = workload("frames", NO_FRAME_POINTERS)
    _, samples = record_each(guest, program, truths, 400, "-F", 149)

    for name, truth in truths.items():
        stacks = shapes_from(samples[name], "hot")
        assert stacks.pop((*truth, *MAIN), 0) > 30, name
        assert all(is_cut_from(stack, (*truth, *MAIN)) for stack in stacks)


def test_a_sample_outside_the_program_leads_back_into_it(guest, workload):
    places = {
        "page_faults": "do_mem_abort",
        "system_calls": "el0_svc",
        "reads_clock": "vdso",
        "binds_lazily": "ld.so",
        "vforks": "kernel_clone",
    }
    program = workload("frames", NO_FRAME_POINTERS, STANDARD, "-Wl,-z,lazy")
    script = "\n".join(f"ln -sf {program} {n}; ./{n} {n} 100" for n in places)
    script = script.replace("./binds_lazily", "LD_BIND_NOT=1 ./binds_lazily")
    run = guest.record("-F", 1999, "--", "sh", "-ec", script)

    for name, place in places.items():
        samples = run.samples.where(comm=name)
        there = samples.under(name).where(lambda s, place=place: place in (*s.names, *shape(s)))
        assert there.total > 10, name
        assert set(shapes_from(samples, name)) == {(name, *MAIN)}
        assert whole_share(samples) > 0.98, misses(samples)
    kernel = {frame.name for sample in run.samples for frame in sample.frames if frame.in_kernel}
    assert not [name for name in kernel if re.search(r"0x|unknown|\$", name)]


def test_a_plt_stub_has_its_name_and_its_caller(guest, workload):
    program = workload("places", NO_FRAME_POINTERS)
    run = guest.record("--", program, "plt", 100)

    stacks = shapes_from(run.samples, "labs@plt")
    assert set(stacks) == {("labs@plt", "in_plt", *MAIN)}
    assert stacks.total() > 20


def test_false_call_frame_information_ends_the_stack(guest, workload):
    names = ["restores_nothing", "odd_expression", "circular", "beyond_the_stack"]
    names += ["returns_to_data", "returns_to_zero"]
    _, samples = record_each(guest, workload("frames", NO_FRAME_POINTERS), names, MS)

    stacks = {name: set(shapes_from(samples[name], "hot")) for name in names}
    assert stacks == {name: {("hot", name, TRUNCATED)} for name in names}


def test_brief_processes_have_whole_stacks(guest, workload):
    script = f"for i in $(seq 60); do {workload('spin', NO_FRAME_POINTERS, STANDARD)} 3; done"
    brief = guest.record("-F", 2999, "--", "sh", "-ec", script).samples.where(comm="spin")

    assert len(brief.label_values("pid")) == 60
    assert whole_share(brief) > 0.95, misses(brief)
    assert not [name for sample in brief for name in sample.names if name.startswith("$")]


def plugins(workload, *frame_words):
    return [
        workload("plugin", "-shared", "-fPIC", f"-DHOT={name}", f"-DFRAME_WORDS={words}")
        for name, words in zip(("lib_a", "lib_b"), frame_words, strict=True)
    ]


@pytest.mark.parametrize(("rounds", "ms"), [(2, 100), (60, 2)], ids=["slowly", "quickly"])
def test_a_library_does_not_inherit_the_rules_of_the_one_before_it(guest, workload, rounds, ms):
    host = workload("plugin_host", NO_FRAME_POINTERS)
    run = guest.record("--", host, rounds, ms, *plugins(workload, 200, 400))

    assert int(run.stdout) == rounds, "the libraries did not share an address"
    for name, phase in {"lib_a": "first_phase", "lib_b": "second_phase"}.items():
        truth, stacks = (name, "plugin_run", phase, *MAIN), shapes_from(run.samples, name)
        assert stacks.pop(truth, 0) > rounds * ms / 2, run.stats["truncated"]
        assert all(is_cut_from(stack, truth) for stack in stacks), stacks


def test_libraries_with_the_same_addresses_and_callers_keep_their_names(guest, workload):
    """Only the count of unmaps parts their samples. Without it the first would get them all."""
    host = workload("plugin_host", "-DONE_CALLER")
    run = guest.record("--unwind", "fp", "--", host, 10, 5, *plugins(workload, 200, 200))

    assert int(run.stdout) == 10, "the libraries did not share an address"
    totals = [run.samples.under(name).total for name in ("lib_a", "lib_b")]
    assert totals == pytest.approx([60, 60], abs=15)


@pytest.mark.parametrize(
    "command",
    [
        ("sqlite3", ":memory:", SQL_ROUND.format(rows=15000)),
        ("xz", "-T2", "--block-size=256KiB", "-1", "-kf", "-S.packed", "/usr/bin/sqlite3"),
    ],
    ids=lambda command: command[0],
)
def test_debians_programs_have_whole_stacks(guest, command):
    run = guest.record("-F", 1999, "--", f"/usr/bin/{command[0]}", *command[1:])

    samples = run.samples.where(comm=command[0])
    print(f"{whole_share(samples):.2%} of {samples.total} stacks are whole")
    assert samples.total > 300
    assert whole_share(samples) >= 0.99, (misses(samples), run.stats["truncated"])
    assert_both_homes_walked(run)


def test_a_32_bit_process_is_marked(guest, tmp_path):
    (tmp_path / "spin.s").write_text(
        ".globl _start; .type _start, %function; _start: mov r0, #0x2000000;"
        "1: subs r0, #1; bne 1b; mov r7, #1; svc #0; .size _start, . - _start"
    )
    build = ["clang", "--target=armv7-linux-gnueabi", "-fuse-ld=lld", "-nostdlib", "-static"]
    subprocess.run([*build, "spin.s", "-o", "narrow"], cwd=tmp_path, check=True)
    run = guest.record("--", guest.put(tmp_path / "narrow"))

    spinning = run.samples.where(lambda s: s.user_names == ["_start", TRUNCATED], comm="narrow")
    assert run.stats["truncated"]["foreign_abi"] >= spinning.total > 50


@pytest.mark.parametrize("flags", [("-Wl,-z,lazy", STANDARD), ("-static",)], ids=" ".join)
def test_every_instruction_of_a_program_is_right_or_marked(guest, workload, flags):
    oracle = guest.put(PROGRAM.parent / "stack-oracle")
    result = guest.run(oracle, "--", workload("stepped", NO_FRAME_POINTERS, *flags))

    verdicts = Verdicts.parse(result.stdout)
    assert verdicts.wrong == 0, result.stdout
    assert verdicts.right_share > 0.95


def emulate(root, unit_test):
    command = ["qemu-aarch64", "-L", root, "-E", f"SYSROOT={root}"]
    result = subprocess.run([*command, PROGRAM.parent / "plain" / unit_test], capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout.decode())
    return result.stdout.decode()


def test_our_rules_for_debians_libraries_are_libdws(root):
    compared = re.findall(r"/([^/]+): \d+ rows equal", emulate(root, "test_cfi_oracle"))

    assert {"libc.so.6", "libstdc++.so.6"} <= set(compared)


def test_traced_rules_agree_with_call_frame_information(root):
    assert emulate(root, "test_traced_rules").count(" 0 differ") == 2
