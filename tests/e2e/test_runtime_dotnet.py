""".NET's compiled and precompiled frames, with no variable set for the profiler's sake."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import eventpipe
from harness.agent import Agent
from harness.dotnet import (
    COMPILER_VARIABLES,
    DOTNET_SOURCES,
    compile_cases,
    compile_plugins,
    compiler,
    installations,
    make_single_file,
    runtime_folder,
)
from harness.dotnet_cases import (
    CHAIN,
    LEAF,
    MAIN,
    NO_TIERING,
    REPEAT,
    SORT,
    SORTER,
    TIERS,
    assert_chain_has_lines,
    assert_dispatch_skips_no_caller,
    assert_loop_is_one_frame,
    assert_runtime_is_walked,
    callers_of,
    places_of,
    unnamed_share,
)
from harness.located import LocatedProfile
from harness.restrictions import NOBODY
from harness.server_dotnet import compile_server, serve
from harness.servers import CONTAINER
from harness.stacks import share_holding, whole_share

DOTNETS = installations()

pytestmark = [
    pytest.mark.skipif(not DOTNETS, reason="no .NET is installed"),
    pytest.mark.usefixtures("privileged"),
]
slow = pytest.mark.skipif(
    not os.environ.get("CBPFPROF_RUNTIMES"), reason="it is one of `make test-runtimes`"
)


@pytest.fixture(params=DOTNETS)
def dotnet(request):
    return DOTNETS[request.param]


@pytest.fixture
def newest():
    return list(DOTNETS.values())[-1]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return compile_cases(tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module")
def plugins(cases):
    compile_plugins(cases.parent)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return compile_server(tmp_path_factory.mktemp("server"))


@pytest.fixture
def profile(cbpfprof, spawn):
    """Attaches to a running workload, and gives the samples of its measured parts."""

    def record(*command, seconds, parts, flags=()):
        workload = spawn(*command, seconds, "await", *parts, "await").at_gate()
        with cbpfprof.recording("-F", 1999, *flags, "-p", workload.pid) as run:
            workload.release()
            workload.at_gate()
        return run, LocatedProfile(run.path).samples.where(thread_comm="measured")

    return record


@pytest.mark.parametrize("tier", TIERS)
def test_the_known_chain_has_its_files_and_lines(profile, dotnet, cases, tier, record_property):
    command = ["env", *TIERS[tier], dotnet, cases]
    _, samples = profile(*command, seconds=0.6, parts=["chain"])

    record_property("chain_share", share_holding(samples, *CHAIN))
    assert share_holding(samples, *CHAIN) > 0.95
    assert whole_share(samples) > 0.97
    assert_chain_has_lines(samples, has_every_line=tier == "unoptimized")


def test_a_method_that_is_replaced_on_the_stack_is_one_frame(profile, dotnet, cases):
    _, samples = profile(dotnet, cases, seconds=0.3, parts=["loop"])

    assert_loop_is_one_frame(samples)


def test_stubs_prologues_and_epilogues_skip_no_caller(profile, dotnet, cases):
    _, samples = profile(dotnet, cases, seconds=0.5, parts=["dispatch"])

    assert_dispatch_skips_no_caller(samples)


def test_native_code_the_collector_and_exceptions_are_walked(profile, dotnet, cases):
    _, samples = profile(dotnet, cases, seconds=0.3, parts=["native", "allocate", "throw"])

    assert_runtime_is_walked(samples, "libcoreclr.so")


def test_precompiled_code_is_walked_and_named(profile, dotnet, cases):
    _, samples = profile("env", NO_TIERING, dotnet, cases, seconds=0.4, parts=["library"])

    sorting = samples.under(f"{SORTER}.PickPivotAndPartition(System.Span<T>)")
    assert whole_share(samples) > 0.97
    assert sorting.share(SORT, "Shop.Cases.Library()", MAIN) > 0.95
    assert callers_of(sorting, r".*\.PickPivotAnd.*") == {
        f"{SORTER}.IntroSort(System.Span<T>, int)"
    }


@pytest.mark.usefixtures("plugins")
@slow
def test_freed_code_does_not_take_its_successors_name(profile, dotnet, cases):
    _, samples = profile(dotnet, cases, seconds=0.5, parts=["emit", "plugins"])

    for name in ("Even", "Odd"):
        true = {f"Calls{name}", f"Plugin.{name}.Call(System.Func<long>)"}
        callers = callers_of(samples, rf"Shop\.Cases\.{name}\(\)")
        assert true <= callers
        assert {caller for caller in callers if not caller.endswith(" [guess]")} <= true | {
            "[anon]"
        }


def test_a_process_that_starts_others_keeps_its_frames(cbpfprof, newest, cases):
    samples = cbpfprof.record("-F", 1999, "--", newest, cases, 0.4, "spawn").samples

    assert share_holding(samples.under(LEAF), LEAF, "Shop.Cases.Spawn()", REPEAT) > 0.95
    children = samples.where(comm="true")
    assert children.total > 0
    assert not any(name.startswith("Shop.") for sample in children for name in sample.names)


def test_the_agent_stores_names_and_lines(cbpfprof, spawn, newest, cases, tmp_path):
    target = spawn(newest, cases, 1, "await", "chain", "await").at_gate()
    flags = ["--store", "store", "--listen", "127.0.0.1:0", "-F", 499, "-p", target.pid]
    with Agent(tmp_path, *flags) as agent:
        target.release()
        target.at_gate()
        agent.stop()
    assert cbpfprof.run("query", "--store", "store", "-o", "out.pb.gz").returncode == 0

    samples = LocatedProfile(tmp_path / "out.pb.gz").samples.where(thread_comm="measured")
    assert samples.under(*CHAIN).total > 100
    assert_chain_has_lines(samples, has_every_line=False)


def test_stacks_that_are_all_finished_from_copies_have_the_chain(profile, newest, cases):
    flags = ["--backend", "perf"]
    _, samples = profile(newest, cases, seconds=0.4, parts=["chain"], flags=flags)

    assert share_holding(samples, *CHAIN) > 0.9


def test_a_thread_that_waits_throughout_has_its_methods(cbpfprof, spawn, newest, cases):
    sleeper = spawn(newest, cases, 0, "await", "sleep").at_gate()
    sleeper.release()
    samples = cbpfprof.record("--off-cpu", "-p", sleeper.pid, "-d", 1.5).samples

    assert sum(s.values[-1] for s in samples.under("Shop.Cases.Sleep()", MAIN)) > 0.5e9


def test_a_pdb_is_found_in_a_containers_own_root(cbpfprof, newest, cases, tmp_path):
    inside = tmp_path / "inside"
    inside.mkdir()
    script = f'mount -t tmpfs none {inside} && cp {cases.parent}/Cases.* {inside} && exec "$@"'
    command = [*CONTAINER, "sh", "-c", script, "sh", newest, inside / cases.name]
    run = cbpfprof.record("--", *command, 0.5, "chain")

    samples = LocatedProfile(run.path).samples.where(thread_comm="measured")
    assert_chain_has_lines(samples, has_every_line=False)


@pytest.mark.parametrize("mode", ["644", "640"])
def test_a_pdb_gives_lines_only_if_its_process_could_read_it(profile, newest, cases, mode):
    script = f"""mount -t tmpfs app /mnt; cp {cases.parent}/Cases.* /mnt; mkdir /mnt/dotnet
        mount --bind {newest.parent} /mnt/dotnet; chmod 644 /mnt/Cases.*
        chmod {mode} /mnt/Cases.pdb; exec "$@" """
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", *NOBODY, "/mnt/dotnet/dotnet"]
    _, samples = profile(*command, "/mnt/Cases.dll", seconds=0.2, parts=["chain"])

    files = {file for file, _ in places_of(samples, LEAF)}
    assert files == {str(DOTNET_SOURCES / "Chain.cs") if mode == "644" else ""}


@slow
def test_only_an_assemblys_own_pdb_gives_lines(profile, newest, cases, tmp_path):
    embedded = compile_cases(tmp_path, "embedded")
    _, samples = profile(newest, embedded, seconds=0.2, parts=["chain"])
    assert_chain_has_lines(samples, has_every_line=False)

    pdb = bytearray(cases.with_suffix(".pdb").read_bytes())
    header = pdb.index(b"#Pdb") - 8
    pdb[int.from_bytes(pdb[header : header + 4], "little")] ^= 1
    embedded.with_suffix(".pdb").write_bytes(pdb)
    _, samples = profile(newest, shutil.copy(cases, embedded), seconds=0.2, parts=["chain"])
    assert places_of(samples, LEAF) == {("", 0)}


@slow
def test_a_single_file_program_is_walked(profile, cases, tmp_path):
    program = make_single_file(cases, tmp_path)
    _, samples = profile("env", NO_TIERING, program, seconds=0.3, parts=["chain", "library"])

    assert whole_share(samples) > 0.97
    assert share_holding(samples.under(LEAF), *CHAIN) > 0.95
    assert samples.under(SORT, "Shop.Cases.Library()", MAIN).total > 50


def test_an_unknown_version_gets_native_frames_and_one_line(cbpfprof, newest, cases, tmp_path):
    runtime = runtime_folder(newest)
    copy = tmp_path / runtime.relative_to(newest.parent)
    shutil.copytree(runtime, copy, copy_function=lambda source, link: Path(link).symlink_to(source))
    (tmp_path / "host").symlink_to(newest.parent / "host")
    (copy / "libcoreclr.so").unlink()
    data = (runtime / "libcoreclr.so").read_bytes()
    older = re.sub(
        rb"(?<=@\(#\)Version )\d+\.\d", lambda old: b"0" * (len(old[0]) - 3) + b"7.0", data
    )
    (copy / "libcoreclr.so").write_bytes(older)
    run = cbpfprof.record("--", shutil.copy(newest, tmp_path), cases, 0.3, "chain")

    assert run.stderr.count("gets only native frames: only versions 8 to 10") == 1
    assert not run.samples.under(LEAF)


@slow
def test_the_compilers_methods_are_those_that_the_runtime_lists(cbpfprof, dotnet, tmp_path):
    variables = COMPILER_VARIABLES | eventpipe.variables(tmp_path / "nettrace")
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), dotnet]
    command += compiler("-target:library", DOTNET_SOURCES / "Chain.cs")
    samples = cbpfprof.record("-F", 499, "--", *command).samples

    names = {name for sample in samples for name in sample.names if name.endswith(")")}
    ours = {eventpipe.plain_name(name) for name in names if re.match(r"System\.|Microsoft\.", name)}
    assert len(ours) > 200
    # The list leaves out the precompiled stubs of P/Invoke.
    unlisted = ours - eventpipe.Trace(tmp_path / "nettrace").methods
    assert len(unlisted) < 0.03 * len(ours), unlisted
    walked = samples.where(lambda s: not names.isdisjoint(s.names))
    assert whole_share(walked) > 0.95


@slow
def test_a_server_under_load_shows_its_handler(cbpfprof, dotnet, server, tool, tmp_path):
    wrk = [tool("wrk"), "-t1", "-c4", "-d2s"]
    with serve(tmp_path, CONTAINER, dotnet=dotnet, program=server) as (url, handler):
        subprocess.run([tool("curl"), "-sSfo", "/dev/null", "--noproxy", "*", url], check=True)
        with cbpfprof.recording("-a") as run:
            subprocess.run([*wrk, url], check=True)

    served = run.samples.where(thread_comm=".NET TP Worker")
    dispatch = "System.Threading.ThreadPoolWorkQueue.Dispatch()"
    assert served.under(handler, dispatch).total > 10
    assert served.where(lambda s: any(".Kestrel." in name for name in s.names)).total > 10
    assert whole_share(served) > 0.95
    assert unnamed_share(served) < 0.03
