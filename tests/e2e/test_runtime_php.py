"""PHP's own frames, from the command line, php-fpm and Apache's mod_php."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import server_php
from harness.located import LocatedProfile
from harness.pprof import Sample, Samples
from harness.processes import TIMEOUT_S
from harness.profiler import Profiler
from harness.runtimes import versions
from harness.workloads import ROOT, SOURCES

VERSIONS = versions("php")
SCRIPTS = SOURCES / "php"
OPCACHE = ["opcache.enable_cli=1", "opcache.file_update_protection=0"]
MODES = {
    "plain": [],
    "opcache": [*OPCACHE, "opcache.jit=disable"],
    "tracing_jit": [*OPCACHE, "opcache.jit_buffer_size=8M", "opcache.jit=tracing"],
    "function_jit": [*OPCACHE, "opcache.jit_buffer_size=8M", "opcache.jit=function"],
}


def line_of(script: str, tag: str) -> int:
    lines = (SCRIPTS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"// tag: {tag}"))


def at(function: str, tag: str, script: str = "included.php") -> tuple[str, str, int]:
    return function, str(SCRIPTS / script), line_of(script, tag)


LEAF = "Shop\\Orders\\größe"
CLOSURE = f"Shop\\Orders\\Basket::{{closure:{line_of('included.php', 'closure starts')}}}"
CALLERS = [
    at("Shop\\Orders\\Basket::weigh", "weigh"),
    ("array_map", "", 0),
    at(CLOSURE, "closure"),
    ("usort", "", 0),
    at("Shop\\Orders\\Basket::sort", "sort"),
    at("Shop\\Orders\\inner", "inner"),
    at("Shop\\Orders\\middle", "middle"),
    at("Shop\\Orders\\outer", "outer"),
    at("Shop\\Orders\\run", "run"),
    at("{file:included.php}", "included"),
    at("{file:chain.php}", "require", "chain.php"),
]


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


def php_frames(sample: Sample) -> list[tuple[str, str, int]]:
    own = [f for f in sample.frames if f.mapping and f.mapping.path == "[interpreted]"]
    return [(frame.name, frame.file, frame.line) for frame in own]


def php_names(sample: Sample) -> list[str]:
    return [name for name, _, _ in php_frames(sample)]


def in_order(names: list[str], wanted: list[str]) -> bool:
    rest = iter(names)
    return all(name in rest for name in wanted)


def in_script(samples: Samples) -> Samples:
    """Those of the interpreter's loop or of the JIT's code, whether they have PHP frames or not."""
    return samples.where(lambda s: {"execute_ex", "[anon]"} & set(s.names))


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

    order = [LEAF, "Shop\\Orders\\Basket::weigh", "execute_ex", "zend_call_function", "array_map"]
    order += [CLOSURE, "execute_ex", "zend_call_function", "usort", "Shop\\Orders\\inner"]
    order += ["execute_ex", "zend_generator_resume", "{file:chain.php}", "execute_ex"]
    order += ["zend_execute"]
    # A busy machine may run out of stack copies before the tables are loaded.
    walked = chain.total - run.stats["truncated"]["copy_budget"]
    if mode == "tracing_jit":
        # The JIT records one round of the workload, under a stub that cannot be walked.
        walked -= min(run.stats["truncated"]["bad_frame"], 0.1 * chain.total)
    assert chain.where(lambda s: in_order(s.names, order)).total >= 0.98 * max(walked, 1), chain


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


ANCHORS = {"execute_ex", "zend_call_function", "zend_generator_resume", "zend_fiber_switch_context"}
CALLBACK = "zend_call_function execute_ex"
FIBER = f"zend_fiber_switch_context {CALLBACK}"
IN_TASK = f"resume Fiber::resume {FIBER} task"
PONG = f"ping Fiber::resume {FIBER} pong Fiber::suspend zend_fiber_switch_context"

# By a frame that tells the way, all that can follow `repeat`.
PLACES = {
    "md5": "hash_all array_map zend_call_function md5",
    "in_callback": f"map_maps array_map zend_call_function array_map {CALLBACK} in_callback",
    "in_generator": "iterate Generator::current zend_generator_resume execute_ex"
    " outer middle inner in_generator",
    "in_destructor": f"map_guarded array_map {CALLBACK} {CALLBACK} Guard::__destruct in_destructor",
    "in_attribute": f"annotate ReflectionAttribute::newInstance {CALLBACK}"
    " Slow::__construct in_attribute",
    "in_fiber": f"{IN_TASK} in_fiber",
    "in_nested_fiber": f"{IN_TASK} Fiber::start {FIBER} in_nested_fiber",
}


def outline(sample: Sample) -> str:
    """PHP's frames and the native ones that call or run them, from the root."""
    shown = {*ANCHORS, *php_names(sample), "[truncated]"}
    names = " ".join(name for name in reversed(sample.names) if name in shown)
    # A callback is in the list of calls a little before its loop starts.
    return re.sub(r"zend_call_function (?!md5)(\S+)(?<!execute_ex)$", rf"{CALLBACK} \1", names)


@pytest.mark.parametrize("mode", ["plain", "function_jit"])
def test_frames_stand_below_the_native_code_that_called_them(cbpfprof, php, mode):
    run = cbpfprof.record("--", *command(php, mode), SCRIPTS / "places.php", 0.1)
    samples = LocatedProfile(run.path).samples
    whole = samples.where(lambda s: "[truncated]" not in s.names)
    has_fibers = output(php, "-n", "-r", "echo class_exists('Fiber');")
    root = "execute_ex {file:places.php} repeat"

    for leaf, way in PLACES.items():
        if has_fibers or "Fiber" not in way:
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
    words = copy_with(php, tmp_path, rb"API20\d{6},NTS", f"API{api},NTS".encode())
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
        (b"API20220829,TS\0", "without thread safety"),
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
(new Page@)->work@();
"""
ROTATE = """n = 0
request = function() n = n + 1; return wrk.format(nil, "/twin" .. n % 2 .. ".php") end
"""


def test_requests_that_reuse_memory_keep_their_own_names(cbpfprof, privileged, tmp_path):
    """The two pages get the same addresses. Each calls a C function of its own, which is proof."""
    calls = ["sin", "cos"]
    pages = {
        f"twin{n}.php": TWIN.replace("@", str(n)).replace("CALL", f"{call}($i)")
        for n, call in enumerate(calls)
    }
    (tmp_path / "rotate.lua").write_text(ROTATE)
    with server_php.serve(tmp_path, pages=pages | WARM_UP) as (url, _):
        samples = record_load(cbpfprof, url, "-s", tmp_path / "rotate.lua")
    for n, call in enumerate(calls):
        truth = [call, f"Page{n}::work{n}", f"{{file:twin{n}.php}}"]
        own = samples.where(lambda s, call=call: php_names(s)[:1] == [call])
        for sample in own:
            assert all(a in (b, "[unknown]") for a, b in zip(php_names(sample), truth, strict=True))
        named = own.where(lambda s, truth=truth: php_names(s) == truth)
        print(f"share {named.total / own.total:.4f} of {own.total}")
        assert named.total >= 0.95 * own.total > 0
