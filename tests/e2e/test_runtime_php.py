"""PHP's own frames, from the command line, php-fpm and Apache's mod_php."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import server_php
from harness.located import LocatedProfile
from harness.php import (
    CALLBACK,
    CALLERS,
    FIBER,
    LEAF,
    MODES,
    ORDER,
    PLACES,
    PONG,
    SCRIPTS,
    at,
    in_order,
    in_script,
    line_of,
    outline,
    php_frames,
    php_names,
)
from harness.pprof import Samples
from harness.processes import TIMEOUT_S
from harness.profiler import Profiler
from harness.runtimes import versions
from harness.workloads import ROOT

VERSIONS = versions("php")


@pytest.fixture(params=VERSIONS)
def php(request, tool) -> str:
    return tool(VERSIONS[request.param])


def output(*command: object) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def command(php: str, mode: str) -> list[str]:
    words = [php, "-n"]
    if MODES[mode] and "OPcache" not in output(*words, "-m"):
        words += ["-d", "zend_extension=opcache"]
    words += [word for setting in MODES[mode] for word in ("-d", setting)]
    if "jit" in mode and not output(*words, "-r", "echo opcache_get_status()['jit']['on'] ?? '';"):
        pytest.skip("this PHP has no JIT")
    return words


@pytest.mark.parametrize("mode", MODES)
def test_a_known_chain_has_its_names_files_and_lines(cbpfprof, php, mode):
    run = cbpfprof.record("--", *command(php, mode), SCRIPTS / "chain.php", 1)
    samples = in_script(LocatedProfile(run.path).samples)
    chain = samples.where(lambda s: php_names(s)[:1] == [LEAF] and php_frames(s)[1:] == CALLERS)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    assert chain.total >= 0.95 * samples.total > 0, samples
    assert run.stats["runtime_frames_unnamed"] <= 0.002 * run.stats["runtime_frames"]

    # The instruction that the leaf saved last is on the line before its loop.
    on_line = chain.where(lambda s: php_frames(s)[0] == at(LEAF, "leaf"))
    no_line = chain.where(lambda s: php_frames(s)[0][2] == 0)
    assert on_line.total + no_line.total >= 0.99 * chain.total
    assert "jit" in mode or on_line.total >= 0.95 * chain.total

    # A busy machine may run out of stack copies before the tables are loaded.
    walked = chain.total - run.stats["truncated"]["copy_budget"]
    if mode == "tracing_jit":
        # The JIT records one round of the workload, under a stub that cannot be walked.
        walked -= min(run.stats["truncated"]["bad_frame"], 0.1 * chain.total)
    assert chain.where(lambda s: in_order(s.names, ORDER)).total >= 0.98 * max(walked, 1), chain


def test_odd_kinds_of_function_are_named(cbpfprof, php):
    run = cbpfprof.record("--", php, "-n", SCRIPTS / "kinds.php", 0.1)
    spinning = LocatedProfile(run.path).samples.where(lambda s: php_names(s)[:1] == ["spin"])
    main = "{file:kinds.php}"
    expected = {
        ("Kinds::greet", main),
        ("Kinds::__call", main),
        ("Kinds::A_method_with_a_Name_longer_than_what_is_read_at_once", main),
        ("Kinds::__destruct", main),
        ("class@anonymous::__invoke", main),
        (f"{{closure:kinds.php:{line_of('kinds.php', 'arrow')}}}", main),
        (f"{{file:kinds.php({line_of('kinds.php', 'eval')}) : eval()'d code}}", main),
        (*["descend"] * 501, main),
    }
    if output(php, "-n", "-r", "echo class_exists('Fiber');"):
        expected.add(("in_fiber", "Fiber::start", main))
    assert {tuple(php_names(sample)[1:]) for sample in spinning} == expected


@pytest.mark.parametrize("mode", ["plain", "function_jit"])
def test_frames_stand_below_the_native_code_that_called_them(cbpfprof, php, mode):
    run = cbpfprof.record("--", *command(php, mode), SCRIPTS / "places.php", 0.1)
    samples = LocatedProfile(run.path).samples
    whole = samples.where(lambda s: "[truncated]" not in s.names)
    has_fibers = output(php, "-n", "-r", "echo class_exists('Fiber');")
    has_attributes = output(php, "-n", "-r", "echo class_exists('Attribute');")
    root = "execute_ex {file:places.php} repeat"

    for leaf, way in PLACES.items():
        if (has_fibers or "Fiber" not in way) and (has_attributes or "Attribute" not in way):
            assert {outline(s) for s in whole.under(leaf)} == {f"{root} {way}"}, samples.under(leaf)

    # Most of a short call is spent in entering and leaving it.
    assert {outline(s) for s in whole.under("tiny")} == {f"{root} sort_tiny usort {CALLBACK} tiny"}
    assert whole.under("usort").total > 0.9 * samples.under("usort").total > 0
    if has_fibers:
        ways = [f"{root} {PONG}", f"{root} ping_in_fiber Fiber::start {FIBER} {PONG}"]
        assert whole.under("pong").total > 0
        for sample in whole.under("pong"):
            found = outline(sample).replace("ping Fiber::start", "ping Fiber::resume")
            assert any(way.startswith(found) for way in ways), found

    # An internal function does not call the JIT's code; its PHP caller runs in that.
    for sample in whole.under("md5"):
        assert "[anon]" not in sample.names[: sample.names.index("array_map")], sample
    marked = samples.total - whole.total
    assert marked == sum(run.stats["truncated"].values())


def test_functions_that_are_freed_within_a_request_keep_their_own_names(cbpfprof, php):
    run = cbpfprof.record("--", php, "-n", SCRIPTS / "reused.php", 0.4)
    samples = LocatedProfile(run.path).samples
    seen = set()
    for proof in ("sin", "cos"):
        own = samples.where(lambda s, proof=proof: php_names(s)[:2] == [proof, "spin"])
        closure = f"{proof.title()}::{{closure:{line_of('reused.php', 'closure')}}}"
        code = f"{{file:reused.php({line_of('reused.php', proof)}) : eval()'d code}}"
        assert own.total > 0
        named = {php_names(s)[2] for s in own} - {"[unknown]"}
        assert named <= {closure, code}, own
        seen |= named
    assert seen


def copy_with(php: str, folder: Path, old: bytes, new: bytes) -> list[object]:
    """The command for a copy of PHP in which `old`, a pattern, is replaced."""
    changed, count = re.subn(old, lambda _: new, Path(php).read_bytes())
    assert count
    program = folder / "php"
    program.write_bytes(changed)
    program.chmod(0o755)
    return ["env", f"LD_LIBRARY_PATH={Path(php).parent.parent / 'lib'}", program, "-n"]


LAYOUTS = (ROOT / "userspace/runtime/php/layouts.inc").read_text()


@pytest.mark.parametrize("api", re.findall(r"^\{(\d+),", LAYOUTS, re.M))
def test_an_engine_that_has_moved_under_its_number_gives_no_false_name(
    cbpfprof, php, tmp_path, api
):
    own = re.search(r"^PHP API => (\d+)", output(php, "-n", "-i"), re.M)[1]
    words = copy_with(php, tmp_path, rb"API20\d{6}(?=,N?TS)", f"API{api}".encode())
    run = cbpfprof.record("--", *words, SCRIPTS / "chain.php", 0.2)
    # 8.1 has all that names a frame where 8.0 has it.
    is_alike = api == own or (own, api) == ("20210902", "20200930")

    assert run.stderr.count("its layout is not that of its API") == (not is_alike), run.stderr
    assert (run.stats["runtime_frames"] > 0) == is_alike
    for sample in LocatedProfile(run.path).samples.under(LEAF):
        callers = php_frames(sample)[php_names(sample).index(LEAF) + 1 :]
        assert callers == CALLERS or (
            callers == CALLERS[: len(callers)] and "[truncated]" in sample.names
        )


def test_the_registers_of_another_kind_of_loop_give_no_line(cbpfprof, php, tmp_path):
    """The copy says that its handlers call one another, as those of 8.5 do when clang builds it."""
    listing = output("objdump", "-dF", "--disassemble=zend_vm_kind", php)
    start = int(re.search(r"File Offset: (\w+)", listing)[1], 16)
    code = Path(php).read_bytes()[start : start + 64]
    words = copy_with(php, tmp_path, re.escape(code), code.replace(b"\xb8\4\0", b"\xb8\5\0", 1))
    run = cbpfprof.record("--", *words, SCRIPTS / "chain.php", 0.2)
    running = LocatedProfile(run.path).samples.where(lambda s: php_names(s)[:1] == [LEAF])
    assert {tuple(php_frames(s)) for s in running} == {((*at(LEAF, "leaf")[:2], 0), *CALLERS)}


def test_the_flag_leaves_only_native_frames(cbpfprof, tool):
    run = cbpfprof.record("--no-php", "--", tool("php"), "-n", SCRIPTS / "chain.php", 0.2)
    assert run.samples.under("execute_ex").total > 0
    assert run.stats["runtime_frames"] == 0


@pytest.mark.parametrize(
    ("build_id", "cause"),
    [
        (b"API20990101,NTS", "API 20990101, is not known"),
        (b"API20220829,TS\0", "that its symbols contradict"),
        (b"API209,TS,debug", "a debug build"),
    ],
)
def test_another_build_gets_native_frames_and_one_notice(cbpfprof, tool, tmp_path, build_id, cause):
    program = tmp_path / "php"
    program.write_bytes(re.sub(rb"API20\d{6},NTS", build_id, Path(tool("php")).read_bytes()))
    program.chmod(0o755)
    twice = '"$@"; "$@"'
    run = cbpfprof.record("--", "sh", "-c", twice, "sh", program, "-n", SCRIPTS / "chain.php", 0.15)
    assert run.stderr.count(cause) == 1, run.stderr
    assert run.samples.under("execute_ex").total > 0
    assert run.stats["runtime_frames"] == 0


def test_the_table_of_layouts_agrees_with_the_headers(php):
    headers = sorted(Path(php).parent.parent.glob("include/php/**/main/php.h"))
    if not headers:
        pytest.skip("PHP's headers are not installed")
    for header in headers:
        row = output(ROOT / "scripts/php-layout", header.parent.parent)
        assert "function_source" in row
        assert row in LAYOUTS


@pytest.mark.parametrize("is_stripped", [False, True], ids=["symbols", "stripped"])
def test_each_thread_of_a_thread_safe_library_has_its_own_frames(
    cbpfprof, php, tmp_path, is_stripped
):
    prefix = Path(php).parent.parent
    if not (prefix / "lib/libphp.so").exists() or output(php, "-n", "-r", "echo +PHP_ZTS;") == "0":
        pytest.skip("this PHP has no thread-safe library to embed")
    # The program's name has the walker loaded before it starts.
    library, program = tmp_path / "libphp.so", tmp_path / "php-threads"
    output("objcopy", *["--strip-all"] * is_stripped, prefix / "lib/libphp.so", library)
    flags = [*output(prefix / "bin/php-config", "--includes").split(), "-D_GNU_SOURCE", "-pthread"]
    flags += [f"-L{tmp_path}", "-lphp", f"-Wl,-rpath,{tmp_path}"]
    output("cc", "-O1", "-o", program, SCRIPTS / "threads.c", *flags)
    samples = LocatedProfile(cbpfprof.record("--", program, 0.6).path).samples

    for n in range(3):
        own = samples.under(f"run_script{n}")
        truth = [f"inner{n}", "array_map", f"outer{n}"]
        found = {name for sample in own for name in php_names(sample)}
        assert found - {"{file:define}", "[unknown]"} == set(truth)
        walked = own.where(php_names)  # the first samples come before the library is inspected
        order = [truth[0], "execute_ex", *truth[1:], "execute_ex", f"run_script{n}"]
        assert walked.where(lambda s, order=order: in_order(s.names, order)).total >= (
            0.95 * walked.total
        ), own
    assert samples.under("spin_after_php").total > 0
    assert samples.under("spin_after_php").where(php_names).total == 0


def test_a_stripped_thread_safe_program_has_its_frames(cbpfprof, php, tmp_path):
    if output(php, "-n", "-r", "echo +PHP_ZTS;") == "0":
        pytest.skip("this PHP is not thread-safe")
    output("objcopy", "--strip-all", php, tmp_path / "php")
    run = cbpfprof.record("--", tmp_path / "php", "-n", SCRIPTS / "chain.php", 0.5)
    samples = in_script(LocatedProfile(run.path).samples)
    chain = samples.where(lambda s: php_names(s)[:1] == [LEAF] and php_frames(s)[1:] == CALLERS)
    assert chain.total >= 0.9 * samples.total > 0, samples


def load(url: str, *options: object) -> None:
    wrk = shutil.which("wrk") or pytest.skip("wrk is not installed")
    report = output(wrk, "-t1", f"-c{server_php.WORKERS}", "-d1s", *options, url)
    assert "Non-2xx" not in report, report


# Its work is not under zend_execute, and so is told from what is measured.
WARM_UP = {
    "warm.php": "<?php register_shutdown_function(function () { for ($i = 0; $i < 1e6; $i++); });"
}


def record_load(cbpfprof: Profiler, url: str, *options: object) -> Samples:
    """Waits for the walker to be loaded, which on a busy machine takes much of a short run."""
    with cbpfprof.recording("-a", "-v") as run:
        deadline = time.monotonic() + TIMEOUT_S
        while (run.folder / "stderr").read_text().count("runs PHP") < server_php.WORKERS:
            assert time.monotonic() < deadline
            load(url.replace("index.php", "warm.php"))
        load(url, *options)
    return LocatedProfile(run.path).samples.under("zend_execute")


@pytest.mark.parametrize("opcache", [False, True], ids=["plain", "opcache"])
@pytest.mark.parametrize("fpm", [False, True], ids=["mod_php", "fpm"])
def test_a_running_server_shows_its_handler(cbpfprof, privileged, tmp_path, fpm, opcache):
    settings = ["zend_extension=opcache"] * opcache
    with server_php.serve(tmp_path, fpm=fpm, settings=settings, pages=WARM_UP) as (url, handler):
        in_php = record_load(cbpfprof, url)
    order = ["App\\Controller::render", "execute_ex", "array_map", handler, "{file:index.php}"]
    order += ["execute_ex", "zend_execute"]
    chain = in_php.where(lambda s: in_order(s.names, order))
    print(f"share {chain.total / in_php.total:.4f} of {in_php.total}")
    assert chain.total >= 0.95 * in_php.total > 0, in_php


TWIN = """<?php
class Page@ {
    function work@() { for ($i = 0; $i < 50000; $i++) { CALL; } }
}
$began = $_SERVER['REQUEST_TIME_FLOAT']; // from here on, the sampler remembers functions
(new Page@)->work@();
"""
ROTATE = """n = 0
request = function() n = n + 1; return wrk.format(nil, "/twin" .. n % 2 .. ".php") end
"""


@pytest.mark.parametrize("way", ["fpm", "subrequests"])
def test_requests_that_reuse_memory_keep_their_own_names(cbpfprof, privileged, tmp_path, way):
    """The two pages get the same addresses. Each calls a C function of its own, which is proof.
    Apache gives all the subrequests of a page one start time."""
    calls = ["sin", "cos"]
    pages = {
        f"twin{n}.php": TWIN.replace("@", str(n)).replace("CALL", f"{call}($i)")
        for n, call in enumerate(calls)
    }
    pages["both.shtml"] = "".join(f'<!--#include virtual="/{name}" -->' for name in pages) * 4
    (tmp_path / "load.lua").write_text(ROTATE if way == "fpm" else 'wrk.path = "/both.shtml"')
    with server_php.serve(tmp_path, fpm=way == "fpm", pages=pages | WARM_UP) as (url, _):
        samples = record_load(cbpfprof, url, "-s", tmp_path / "load.lua")
    for n, call in enumerate(calls):
        truth = [call, f"Page{n}::work{n}", f"{{file:twin{n}.php}}"]
        own = samples.where(lambda s, call=call: php_names(s)[:1] == [call])
        for sample in own:
            assert all(a in (b, "[unknown]") for a, b in zip(php_names(sample), truth, strict=True))
        named = own.where(lambda s, truth=truth: php_names(s) == truth)
        print(f"share {named.total / own.total:.4f} of {own.total}")
        assert named.total >= 0.95 * own.total > 0
