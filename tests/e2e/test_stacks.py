"""A stack is whole and exact, or it says that it is not."""

import pytest

from harness.stacks import MAIN, shape

pytestmark = pytest.mark.usefixtures("privileged")

MAX_FRAMES = 1024


@pytest.fixture
def stacks_of(cbpfprof, workload):
    """The run of bare.c, and the distinct user stacks that it had in its hot function."""

    def record(*defines):
        program = workload("bare", "-static", "-nostdlib", "-fno-stack-protector", *defines)
        run = cbpfprof.record("--unwind", "fp", "--", program)
        assert run.samples.under("bottom").total > 100
        return run, {tuple(sample.user_names) for sample in run.samples.under("bottom")}

    return record


@pytest.mark.parametrize(
    ("depth", "frame_bytes"),
    [(1, 16), (125, 16), (500, 16), (MAX_FRAMES - 3, 16), (40, 1000), (5, 128 * 1024)],
)
def test_a_stack_with_frame_pointers_is_whole(stacks_of, depth, frame_bytes):
    run, stacks = stacks_of(f"-DDEPTH={depth}", f"-DFRAME_BYTES={frame_bytes}")

    assert stacks == {("bottom", *["descend"] * depth, "run", "_start")}
    assert run.stats["whole_stacks"] >= run.samples.under("bottom").total


@pytest.mark.parametrize("depth", [MAX_FRAMES - 2, 5000])
def test_a_stack_past_the_limit_keeps_its_leaf_end(stacks_of, depth):
    run, stacks = stacks_of(f"-DDEPTH={depth}")

    whole = ["bottom", *["descend"] * depth, "run", "_start"]
    assert stacks == {(*whole[:MAX_FRAMES], "[truncated]")}
    assert run.stats["truncated"]["too_deep"] >= run.samples.under("bottom").total


@pytest.mark.parametrize(
    "link",
    ["frame", "frame-64", "(char*)frame+1", "0x1234", "0x7ffffffff000", "-4096L"],
    ids=["circular", "backwards", "misaligned", "small", "unmapped", "kernel"],
)
def test_a_corrupt_frame_chain_is_truncated_without_invented_frames(stacks_of, link):
    _, stacks = stacks_of(f"-DSAVED_FRAME={link}")

    assert stacks <= {("bottom", "[truncated]"), ("bottom", "descend", "[truncated]")}


def test_kernel_frames_come_before_the_user_frames_of_the_system_call(cbpfprof, workload):
    run = cbpfprof.record("--", workload("places"), "kernel", 300)

    in_kernel = run.samples.where(lambda s: s.frames[0].in_kernel)
    assert in_kernel.total > 150
    assert in_kernel.where(lambda s: shape(s) == ("in_kernel", *MAIN)).total > 150
    assert in_kernel.share("vfs_read") > 0.5
    for sample in in_kernel:
        sides = [frame.in_kernel for frame in sample.frames]
        assert sides == sorted(sides, reverse=True), sample.names
