"""A name belongs to the bytes that ran: where a file has changed, frames have their own or none."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from harness.processes import SLOWNESS, wait_until
from harness.stacks import MAIN, TRUNCATED, shape
from harness.workloads import NO_FRAME_POINTERS

pytestmark = pytest.mark.usefixtures("privileged")

PHASES = {"first_phase": "lib_a", "second_phase": "lib_b"}
NO_BUILD_ID = "-Wl,--build-id=none"


def need(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"{command[0]} does not work here: {result.stderr.strip()}")
    return result.stdout.strip()


def build_id(path):
    found = re.findall(r"Build ID: (\w+)", need("readelf", "-n", path))
    return found[0] if found else ""


@contextmanager
def stopped(run):
    """The profiler learns only afterwards of what happens meanwhile."""
    run.process.send_signal(signal.SIGSTOP)
    yield
    run.process.send_signal(signal.SIGCONT)


def plugins(workload, *flags):
    """Each has a frame that the other's unwind table would walk wrongly."""
    common = ["plugin", "-shared", "-fPIC", NO_FRAME_POINTERS, *flags]
    return [
        workload(*common, f"-DHOT={name}", f"-DFRAME_WORDS={words}")
        for name, words in (("lib_a", 20), ("lib_b", 40))
    ]


def in_plugin(samples):
    return samples.where(
        lambda s: s.frames[0].mapping and s.frames[0].mapping.path.endswith("p.so")
    )


def assert_right_or_marked(samples):
    """Returns how many samples have their names and all their callers."""
    right = 0
    for sample in in_plugin(samples):
        stack = shape(sample)
        if stack[-1] == TRUNCATED:
            assert len(stack) == 2 or "exported_neighbour" not in stack, stack
        elif stack[0] in PHASES.values():
            assert stack[1:] == ("plugin_run", stack[2], *MAIN), stack
            right += sample.count
    assert not samples.under("first_phase", "lib_b") and not samples.under("second_phase", "lib_a")
    return right


@pytest.mark.parametrize(
    ("ms", "variant"),
    [(1, ""), (13, ""), (1000, ""), (13, "keep-times"), (50, "large"), (13, "no id")],
)
def test_a_plugin_that_is_written_over_has_its_own_names_or_none(cbpfprof, workload, ms, variant):
    libraries = plugins(workload, *[NO_BUILD_ID] * (variant == "no id"))
    if variant == "large":  # too large to be copied
        libraries = [shutil.copy(p, cbpfprof.folder / str(i)) for i, p in enumerate(libraries)]
        for library in libraries:
            os.truncate(library, 1 << 20)
    command = [workload("reloader"), 800 * SLOWNESS, ms, "./p.so", *libraries]
    command += [variant] * (variant == "keep-times")

    run = cbpfprof.record("--", *command)

    assert in_plugin(run.samples).total > 300
    right = assert_right_or_marked(run.samples)
    if ms == 1000:
        assert right > 1000


@pytest.mark.parametrize("ms", [1, 13])
def test_a_plugin_that_is_written_over_gives_no_caller_the_others_name(cbpfprof, workload, ms):
    libraries = [workload("plugin", "-shared", "-fPIC", f"-DHOT={n}") for n in PHASES.values()]
    command = [workload("reloader"), 600, ms, "./p.so", *libraries]

    run = cbpfprof.record("--unwind", "fp", "--", *command)

    assert in_plugin(run.samples).total > 250
    assert run.samples.under("first_phase", "lib_b").total == 0
    assert run.samples.under("second_phase", "lib_a").total == 0


def test_a_library_that_is_written_over_while_loaded_loses_its_old_names(cbpfprof, workload):
    libraries = [workload("plugin", "-shared", "-fPIC", f"-DHOT={n}") for n in PHASES.values()]

    run = cbpfprof.record("--", workload("reloader"), "patch", 200, "./p.so", *libraries)

    assert in_plugin(run.samples).total > 200
    assert run.samples.under("first_phase", "lib_b").total == 0
    assert run.samples.under("second_phase", "lib_a").total == 0


@pytest.fixture
def images(workload, tool, tmp_path):
    """images(flags...) gives two squashfs images, and a way to mount each on one loop device."""
    point = tmp_path / "mounted"
    point.mkdir()
    device = need("losetup", "--find")

    def is_free():
        return subprocess.run(["losetup", device], capture_output=True).returncode != 0

    @contextmanager
    def mounted(name):
        wait_until(is_free)
        need("mount", "-t", "squashfs", "-o", f"ro,loop={device}", tmp_path / f"{name}.sq", point)
        try:
            yield point
        finally:
            subprocess.run(["umount", "--lazy", point], check=True)

    def make(paths, *flags):
        programs = {name: workload("spin", "-no-pie", f"-DHOT={name}", *flags) for name in paths}
        for name, program in programs.items():
            (tmp_path / name).mkdir()
            shutil.copy(program, tmp_path / name / paths[name])
            times = ["-all-time", "0", "-mkfs-time", "0", "-quiet"]
            need(tool("mksquashfs"), tmp_path / name, tmp_path / f"{name}.sq", *times)
        assert len({program.stat().st_size for program in programs.values()}) == 1
        return programs, mounted

    return make


@pytest.mark.parametrize(
    ("second_path", "flags"),
    [("two", ["-g"]), ("one", []), ("one", [NO_BUILD_ID])],
    ids=["two ids", "one id", "no id"],
)
def test_images_with_the_same_inode_numbers_keep_their_own_names(
    cbpfprof, images, spawn, second_path, flags
):
    paths = {"hot_a": "one", "hot_b": second_path}
    programs, mounted = images(paths, *flags)
    pids, inodes = {}, set()
    with cbpfprof.recording("-a") as run:
        for name, path in paths.items():
            with mounted(name) as point:
                status = (point / path).stat()
                inodes.add((status.st_dev, status.st_ino, status.st_ctime_ns))
                target = spawn(point / path, 200).at_gate()
                target.finish()
                pids[name] = target.pid

    assert len(inodes) == 1
    for name, path in paths.items():
        samples = run.samples.under(name)
        assert samples.total == samples.where(pid=pids[name]).total > 100
        files = {f.mapping for s in samples for f in s.frames if f.name == name}
        assert {(m.path, m.build_id) for m in files} == {
            (str(point / path), build_id(programs[name]))
        }


def test_an_image_that_has_gone_does_not_get_the_names_of_the_next(cbpfprof, images, spawn):
    _, mounted = images({"hot_a": "app", "hot_b": "app"})
    with cbpfprof.recording("-a") as run:
        run.process.send_signal(signal.SIGSTOP)
        with mounted("hot_a") as point:
            first = spawn(point / "app", 30)
            first.finish()
        with mounted("hot_b") as point:
            second = spawn(point / "app", 200).at_gate()
            run.process.send_signal(signal.SIGCONT)
            second.finish()

    assert run.samples.where(pid=first.pid).total > 10
    assert run.samples.under("hot_b").label_values("pid") == {second.pid}


@pytest.fixture
def overlay(workload, tmp_path):
    """An overlay whose lower layer holds the program `app`, and `p.so` with lib_a in it."""
    layers, merged = tmp_path / "layers", tmp_path / "merged"
    layers.mkdir()
    merged.mkdir()
    need("mount", "-t", "tmpfs", "none", layers)
    for name in ("lower", "upper", "work"):
        (layers / name).mkdir()
    shutil.copy(workload("spin"), layers / "lower/app")
    shutil.copy(workload("plugin", "-shared", "-fPIC", "-DHOT=lib_a"), layers / "lower/p.so")
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work"
    need("mount", "-t", "overlay", "-o", options, "none", merged)
    yield merged
    subprocess.run(["umount", "--lazy", merged, layers], check=True)


@pytest.mark.parametrize("started", ["before", "during", "and ended unseen"])
def test_a_copied_up_overlay_file_has_its_names(cbpfprof, overlay, spawn, started):
    (overlay / "app").chmod(0o775)
    early = spawn(overlay / "app", 150 * SLOWNESS).at_gate() if started == "before" else None
    with cbpfprof.recording("-a") as run:
        if started == "and ended unseen":
            with stopped(run):
                spawn(overlay / "app", 150 * SLOWNESS).finish()
        else:
            (early or spawn(overlay / "app", 150 * SLOWNESS).at_gate()).finish()

    assert run.samples.under("hot").total > 25


@pytest.mark.parametrize("change", ["chmod", "write"])
def test_a_file_that_is_copied_up_under_a_process_gives_it_no_other_names(
    cbpfprof, workload, overlay, spawn, change
):
    other = workload("plugin", "-shared", "-fPIC", "-DHOT=lib_b", "-DFRAME_WORDS=2")
    target = spawn(workload("plugin_user"), overlay / "p.so", 150 * SLOWNESS).at_gate()
    if change == "chmod":
        (overlay / "p.so").chmod(0o775)
    else:
        (overlay / "p.so").write_bytes(other.read_bytes())
    with cbpfprof.recording("-p", target.pid) as run:
        target.finish()

    assert in_plugin(run.samples).total > 50
    assert run.samples.under("lib_b").total == 0
    if change == "chmod":
        assert run.samples.under("lib_a").total > 50


def test_a_bpf_program_from_before_the_run_keeps_its_name_when_another_takes_its_place(
    cbpfprof, workload, spawn
):
    target = spawn(workload("places"), "old-bpf", 600).at_gate()
    with cbpfprof.recording("-p", target.pid) as run:
        target.release()
        target.at_gate()

    assert run.samples.where(lambda s: s.names[0].endswith("late_comer")).total == 0
    assert run.samples.where(lambda s: s.names[0].endswith("early_bird")).total > 150
