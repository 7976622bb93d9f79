"""CPython's functions appear with file and line, in their places among the native frames."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.profiler import Profiler
from harness.python import (
    CHAINS,
    LOOP,
    PYTHONS,
    SYSTEM,
    ask,
    calls,
    is_free_threaded,
    is_python,
    minor_of,
    pyenv_builds,
    record_scenes,
    runs,
    share,
)
from harness.server_python import serve
from harness.stacks import whole_share
from harness.workloads import ROOT, SOURCES

SCENES = (
    "callback generators coroutines constructors names threads forked far_lines recycled refiled"
)
LINES = {
    found[1]: number
    for number, text in enumerate(CHAINS.read_text().splitlines(), 1)
    if (found := re.search(r"# at (\w+)$", text))
}


def places(sample):
    return [f"{frame.file}:{frame.line}" for frame in reversed(sample.frames) if is_python(frame)]


@pytest.fixture(params=PYTHONS.values(), ids=PYTHONS, scope="module")
def python(request):
    return request.param


@pytest.fixture(scope="module")
def scenes(python, tmp_path_factory):
    profiler = Profiler(tmp_path_factory.mktemp("python"))
    return LocatedProfile(record_scenes(profiler, python, 0.3, SCENES).path).samples


def check_known_chain(run):
    samples = LocatedProfile(run.path).samples
    names = ["<module>", "callback", "callback.<locals>.inner", "Shelf.order", "Shelf.weigh"]
    names += ["burn"]
    lines = [f"{CHAINS}:{LINES[at]}" for at in ("module", "callback", "inner", "order", "weigh")]
    leaves = {f"{CHAINS}:{LINES[at]}" for at in ("loop", "sum")}
    in_order = share(samples, lambda sample: calls(sample) == names)
    print(f"the chain is in {in_order:.2%} of {samples.total} samples")

    assert in_order >= 0.93
    chained = samples.where(lambda sample: calls(sample) == names)
    assert share(chained, lambda sample: places(sample)[:5] == lines) > 0.95
    assert share(chained, lambda sample: places(sample)[5] in leaves) > 0.9
    assert leaves <= {places(sample)[5] for sample in chained}
    assert whole_share(run.samples) > 0.93
    return chained, names


def test_a_chain_through_sorted_is_in_order_with_files_and_lines(cbpfprof, python):
    run = record_scenes(cbpfprof, python, 1, "callback")
    chained, names = check_known_chain(run)

    loops = [names[:4], names[4:]] if minor_of(python) >= 11 else [[name] for name in names]
    assert share(chained, lambda sample: runs(sample) == loops) > 0.95
    assert "native frames" not in run.stderr


def test_what_is_inlined_into_the_loop_is_not_shown_as_a_caller(cbpfprof):
    """The C function behind `import` is inlined there."""
    for python in *PYTHONS.values(), *pyenv_builds().values():
        if minor_of(python) < 11:
            continue
        run = cbpfprof.record("--", python, "-c", "import asyncio, unittest, http.server, pydoc")
        samples = LocatedProfile(run.path).samples.where(calls)
        loops = [f for sample in samples for f in sample.frames if f.name.startswith(LOOP)]
        if any(frame.line for frame in loops):
            break
    else:
        pytest.skip("no CPython 3.11 or newer with DWARF is installed")

    def has_only_loops_as_callers(sample):
        pairs = zip(sample.frames, sample.frames[1:], strict=False)
        callers = [outer for inner, outer in pairs if is_python(inner) and not is_python(outer)]
        return all(frame.name.startswith(LOOP) for frame in callers)

    assert samples.where(has_only_loops_as_callers).total > 0.9 * samples.total > 0


def test_the_chain_shows_in_a_program_that_embeds_libpython(
    cbpfprof, python, workload, monkeypatch
):
    folder = ask(python, "sysconfig.get_config_var('LIBDIR')")
    version = ask(python, "sysconfig.get_config_var('LDVERSION')")
    library = Path(folder, f"libpython{version}.so.1.0")
    if not library.exists():
        pytest.skip(f"{library} is not installed")
    program = workload("embedder", str(library), f"-Wl,-rpath,{folder}")
    monkeypatch.setenv("PYTHONHOME", ask(python, "sys.prefix"))
    check_known_chain(record_scenes(cbpfprof, program, 0.6, "callback"))


@pytest.fixture(scope="module")
def linked_in(tmp_path_factory):
    """Links the system's CPython into a program of another name."""
    folder = ask(SYSTEM, "sysconfig.get_config_var('LIBPL')")
    archive = Path(folder, f"libpython3.{minor_of(SYSTEM)}.a")
    if not archive.exists():
        pytest.skip(f"{archive} is not installed")

    def link(*flags):
        program = tmp_path_factory.mktemp("linked") / "shop"
        inputs = [SOURCES / "embedder.c", archive, "-lm", "-l:libz.so.1", "-l:libexpat.so.1"]
        # In Debian 13's archive this module needs a library that its package lacks.
        flags += ("-Wl,--defsym=PyInit__sha2=0",)
        subprocess.run(["cc", "-no-pie", "-fno-lto", *flags, "-o", program, *inputs], check=True)
        return program

    return link


@pytest.mark.parametrize(
    "flags", [["-rdynamic", "-s"], ["-Wl,--gc-sections,-S"]], ids=["exported", "not-exported"]
)
def test_the_chain_shows_in_a_program_with_python_linked_in(cbpfprof, linked_in, flags):
    """The first has only its dynamic symbols, and the second none of Python's among those."""
    run = record_scenes(cbpfprof, linked_in(*flags), 0.6, "callback")
    check_known_chain(run)


def test_perf_trampolines_show_no_frame_twice(cbpfprof, python):
    if (
        minor_of(python) < 12
        or ask(python, "sysconfig.get_config_var('PY_HAVE_PERF_TRAMPOLINE')") != "1"
    ):
        pytest.skip("it has no perf trampolines")
    run = record_scenes(cbpfprof, python, 1, "callback", "-X", "perf")
    chained, names = check_known_chain(run)

    assert share(chained, lambda sample: runs(sample) == [[name] for name in names]) > 0.95


@pytest.mark.parametrize(
    "chain",
    [
        "generators relay produce burn",
        "coroutines handle fetch burn",
        "constructors Made.__init__ burn",
        "names größe 计算 𠀀 burn",
    ],
    ids=lambda chain: chain.split()[0],
)
def test_frames_of_each_kind_lead_to_their_callers(scenes, chain):
    scene, *rest = chain.split()
    samples = scenes.under(scene, "burn")
    tail = rest if scene == "coroutines" else ["<module>", scene, *rest]

    assert share(samples, lambda sample: calls(sample)[-len(tail) :] == tail) > 0.98
    assert share(samples, lambda sample: runs(sample)[-1][-1:] == ["burn"]) > 0.95


def test_a_name_is_the_compilers_qualified_one_or_else_bare(cbpfprof, python):
    script = SOURCES / "qualified.py"
    run = record_scenes(cbpfprof, python, 0.04, "", script=script)
    minor, truth = minor_of(python), {}
    for number, text in enumerate(script.read_text().splitlines(), 1):
        if found := re.search(r"# (is|bare) (\S+)$", text):
            name = found[2].rpartition(".")[2] if found[1] == "bare" and minor < 11 else found[2]
            # From 3.12 a comprehension is a part of its function.
            truth[number] = {name.removesuffix(".<locals>.<listcomp>") if minor >= 12 else name}
    named = {}
    for sample in LocatedProfile(run.path).samples:
        frames = [frame for frame in sample.frames if is_python(frame)]
        if len(frames) > 1 and frames[0].name == "spin":
            named.setdefault(frames[1].line, set()).add(frames[1].name)

    assert {line: named.get(line) for line in truth} == truth


def test_each_thread_has_its_own_frames_with_or_without_the_gil(scenes):
    process = scenes.under("generators")[0].labels["pid"]
    others = scenes.where(lambda sample: sample.labels["tid"] != process, pid=process)
    for function in ("with_gil", "without_gil"):
        (thread,) = others.under(function).label_values("tid")
        assert others.where(tid=thread).total > 50
        assert others.where(tid=thread).share(function) > 0.9


def test_threads_without_a_gil_have_their_own_frames_and_lines(cbpfprof, python):
    """From 3.14 each runs its own copy of the bytecode."""
    if not is_free_threaded(python):
        pytest.skip("it has a GIL")
    samples = LocatedProfile(record_scenes(cbpfprof, python, 0.4, "crew").path).samples
    leaves = {f"{CHAINS}:{LINES[at]}" for at in ("loop", "sum")}

    for work in ("heavy", "medium", "light"):
        own = samples.where(thread_comm=work)
        chain = ["Thread.run", "crew_member", work, "burn"]
        chained = own.where(lambda sample, chain=chain: calls(sample)[-4:] == chain)

        assert chained.total > 0.9 * own.total
        assert chained.total >= 0.99 * own.under("burn").total
        assert {places(sample)[-3] for sample in chained} == {f"{CHAINS}:{LINES['crew']}"}
        assert share(chained, lambda sample: places(sample)[-1] in leaves) > 0.95
        assert share(chained, lambda sample: runs(sample)[-1][-1:] == ["burn"]) > 0.95


def test_a_forked_child_keeps_its_frames(scenes):
    assert scenes.under("forked", "with_gil", "burn").total > 50


def test_lines_far_apart_are_told_apart(scenes):
    found = {places(sample)[2] for sample in scenes.under("far", "burn") if len(calls(sample)) == 5}
    assert found == {"far.py:1003", "far.py:2004"}


def test_code_at_a_reused_address_never_gets_the_old_name(scenes):
    made = scenes.where(lambda sample: any(n.startswith("made_") for n in calls(sample)))
    assert len({calls(sample)[2] for sample in made}) > 2
    assert share(made, lambda sample: calls(sample)[2] == sample.labels["thread_comm"]) == 1


def test_code_that_differs_only_in_its_file_never_gets_the_old_file(scenes):
    made = scenes.under("refiled", "template")
    assert len({places(sample)[2] for sample in made}) > 2
    assert (
        share(made, lambda sample: places(sample)[2] == f"{sample.labels['thread_comm']}:22") == 1
    )


def test_the_table_of_layouts_is_what_the_headers_give(python):
    headers = Path(ask(python, "sysconfig.get_path('include')"))
    if not (headers / "Python.h").exists():
        pytest.skip(f"{headers} is not installed")
    made = subprocess.check_output([ROOT / "scripts/python-layouts", headers], text=True)
    row = made.partition("\n")[2]

    assert f".minor = {minor_of(python)}," in row
    assert row in (ROOT / "userspace/runtime/python/layouts.inc").read_text()


def test_a_script_of_300_ms_gets_its_frames(cbpfprof):
    once = f"{SYSTEM} {SOURCES}/deep_python.py 0.3"
    run = cbpfprof.record("--", "sh", "-c", f"{once}; sleep 0.3; {once}; true")
    samples = run.samples.under(LOOP)
    last = samples.where(pid=max(samples.label_values("pid")))

    assert share(last, lambda sample: len(calls(sample)) == 30) > 0.7


def test_a_flask_handler_shows_under_gunicorn(cbpfprof, tool, tmp_path, privileged):
    wrk = tool("wrk")
    with serve(tmp_path) as (url, handler), cbpfprof.recording("-a") as run:
        subprocess.run([wrk, "-t1", "-c4", "-d2s", url], check=True, capture_output=True)
    samples = run.samples.under(handler)

    # About half is the handler's; the framework's part grows on a busy machine.
    assert samples.total > 0.25 * run.samples.under(LOOP).total
    assert samples.share("Flask.wsgi_app", "ThreadWorker.handle_request") > 0.99
    assert samples.share("score") > 0.5


def check_refusal(run, *words):
    notices = [line for line in run.stderr.splitlines() if "only native frames" in line]
    assert len(notices) == 1, run.stderr
    assert all(word in notices[0] for word in words), notices
    assert run.samples.total > 50
    assert not run.samples.where(calls)


def test_an_old_version_gets_native_frames_and_one_notice(cbpfprof):
    old = [path for name, path in pyenv_builds().items() if name.startswith("pyenv-3.7.")]
    if not old:
        pytest.skip("pyenv has no Python 3.7")
    run = cbpfprof.record("--", old[0], SOURCES / "deep_python.py", 0.4)
    check_refusal(run, "CPython in", "only 3.8 to")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-DVERSION=0x036300f0"], ["CPython 3.99.0", "only 3.8 to"]),
        (["-DVERSION=0x030f00a2"], ["alpha and beta"]),
        (["-DVERSION=0x030f01f0", "-DFREE_THREADED=1"], ["CPython 3.15.1", "free-threaded"]),
        (["-DVERSION=0x030c01f0", "-DDEBUG"], ["debug builds"]),
    ],
    ids=["future", "alpha", "free-threaded", "debug"],
)
def test_an_unknown_build_gets_native_frames_and_one_notice(cbpfprof, workload, flags, words):
    check_refusal(cbpfprof.record("--", workload("python_like", *flags)), *words)
