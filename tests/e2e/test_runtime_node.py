"""V8's frames in Node, which is started with no flags but those that choose a tier."""

import json
import re
import shutil
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import server_node
from harness.located import LocatedProfile
from harness.node_chain import (
    CALLBACK,
    CALLERS,
    INTERPRETED,
    LEAF,
    SCRIPTS,
    TIERS,
    assert_short_calls,
    in_script,
    is_in_chain,
    is_running,
    line_of,
)
from harness.pprof import Sample, Samples
from harness.runtimes import versions
from harness.stacks import whole_share

VERSIONS = versions("nodejs")


@pytest.fixture(params=VERSIONS)
def node(request, tool) -> str:
    return tool(VERSIONS[request.param])


def output(*command: object) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def is_built_with_maglev(node: str) -> bool:
    return output(node, "-p", "+process.config.variables.v8_enable_maglev") == "1\n"


def record_chain(cbpfprof, node: str, tier: str, workers: int = 0) -> Samples:
    has_maglev = is_built_with_maglev(node)
    if tier == "maglev" and not has_maglev:
        pytest.skip("this Node has no Maglev")
    flags = [flag for flag in TIERS[tier] if has_maglev or "maglev" not in flag]
    run = cbpfprof.record("--", node, *flags, SCRIPTS / "chain.js", 0.6, workers)
    samples = LocatedProfile(run.path).samples.where(is_running)
    chain = samples.where(is_in_chain)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    assert chain.total >= 0.9 * samples.total > 100, samples.where(lambda s: not is_in_chain(s))
    assert whole_share(samples) > 0.98
    return chain


@pytest.mark.parametrize("tier", TIERS)
def test_a_known_chain_has_its_names_files_and_lines(cbpfprof, node, tier):
    chain = record_chain(cbpfprof, node, tier)

    def share(test) -> float:
        return chain.where(test).total / chain.total

    def frame(sample: Sample, name: str):
        return sample.frames[sample.names.index(name)]

    mixing = chain.under("mix")
    lines = [("mix", line_of("mix")), (LEAF, line_of("leaf"))]
    # In V8 12.9 and 13.6, Maglev's code has positions only at calls and checks.
    lacks_positions = output(node, "-p", "process.versions.v8").startswith(("12.9.", "13.6."))
    unplaced = [("mix", 0), lines[1]] if lacks_positions and tier in ("default", "maglev") else None
    on_lines = mixing.where(lambda s: in_script(s, "chain.js")[:2] in (lines, unplaced))
    assert on_lines.total > 0.6 * mixing.total
    if lacks_positions and tier == "maglev":
        unsure = chain.where(lambda s: in_script(s, "chain.js")[0] == (LEAF, 0))
        assert unsure.where(lambda s: "[unknown]" in s.names).total > 0.5 * unsure.total > 0
    assert mixing.total > 0.3 * chain.total
    assert share(lambda s: "Builtins_ArrayTimSort" in between(s, CALLBACK, "sort")) > 0.99

    interpreted = share(lambda s: frame(s, LEAF).mapping.path == INTERPRETED)
    assert interpreted == 1 if tier == "interpreted" else interpreted < 0.2
    inlined = mixing.where(lambda s: frame(s, "mix").address == frame(s, LEAF).address)
    if tier in ("default", "maglev"):
        assert inlined.total > 0.5 * mixing.total


@pytest.mark.parametrize("inlining", ["--no-maglev-inlining", "--maglev-inlining"])
def test_a_call_in_a_peeled_loop_does_not_take_the_loops_line(cbpfprof, node, inlining):
    if not is_built_with_maglev(node):
        pytest.skip("this Node has no Maglev")
    run = cbpfprof.record("--", node, *TIERS["maglev"], inlining, SCRIPTS / "peeled.js", 0.3)
    samples = LocatedProfile(run.path).samples.under("repeat")
    call, spin = line_of("call", "peeled.js"), line_of("spin", "peeled.js")
    lines = Counter()
    for sample in samples.under("spin"):
        frames = dict(in_script(sample, "peeled.js"))
        lines[frames["repeat"], frames["spin"]] += sample.count
    assert lines
    assert {caller for caller, _ in lines} <= {call, 0}, lines
    assert samples.total > 100
    if inlining == "--no-maglev-inlining":
        assert {caller for caller, _ in lines} == {call}, lines
        assert lines[call, spin] > 0.4 * samples.total, lines


def test_short_calls_skip_no_caller(cbpfprof, tool):
    flags = ["--no-turbo-inlining", SCRIPTS / "calls.js", 0.3]
    run = cbpfprof.record("--", tool("node"), *flags)
    assert_short_calls(LocatedProfile(run.path).samples.where(is_running), "not_inlined")


def between(sample: Sample, inner: str, outer: str) -> list[str]:
    return sample.names[sample.names.index(inner) : sample.names.index(outer)]


def test_annotate_joins_the_tiers_of_a_function(cbpfprof, node, tmp_path):
    script = tmp_path / "tiers.js"
    script.write_text(
        """function warming(end) { while (Date.now() < end) for (let i = 0; i < 1e5; i++); }
        %PrepareFunctionForOptimization(warming);
        warming(Date.now() + 200);
        %OptimizeFunctionOnNextCall(warming);
        warming(Date.now() + 200);"""
    )
    flags = ["--allow-natives-syntax", "--no-use-osr", "--no-sparkplug"]
    run = cbpfprof.record("--", node, *flags, script)
    samples = LocatedProfile(run.path).samples.under("warming")
    tiers = {f.mapping.path for sample in samples for f in sample.frames if f.name == "warming"}
    assert tiers == {INTERPRETED, "//anon"}
    assert f"samples: {samples.total} of" in cbpfprof.run("annotate", "warming", run.path).stdout


def test_worker_threads_have_their_chains(cbpfprof, node):
    chain = record_chain(cbpfprof, node, "baseline", workers=2)
    assert chain.share("node::worker::Worker::Run") == 1


def test_odd_calls_and_sources_are_named(cbpfprof, node):
    run = cbpfprof.record("--", node, SCRIPTS / "kinds.js", 0.06)
    spinning = LocatedProfile(run.path).samples.under("spin")
    main = "(anonymous node/kinds.js:1:1)"
    stacks = {tuple(name for name, _ in in_script(s, "kinds.js")) for s in spinning}
    assert stacks >= {
        ("spin", "Kinds", main),
        ("spin", "get size", main),
        ("spin", "toJSON", main),
        ("spin", "generate", main),
        ("spin", *["descend"] * 301, main),
        ("spin", "fromWasm", "throughWasm", main),
        ("matching", "spin", main),
        ("spin", "resumed"),
    }
    long = "a name that is long enough to be cut or joined"
    assert {(f.name, f.file, f.line) for s in spinning for f in s.frames} >= {
        ("lineEnds", f"{long}/true.js", 105),
        ("farDown", long[2:30], 200001),
        ("manyLocals", "λ.js", 1),
    }
    through_cpp = spinning.under("toJSON")
    assert all(any("Stringif" in n for n in between(s, "toJSON", main)) for s in through_cpp)
    # Node 23 has no inferred names for its own functions.
    is_23 = output(node, "-v").startswith("v23.")
    loader = "(anonymous cjs/loader:" if is_23 else "Module._compile"
    loaders = [f for s in spinning for f in s.frames if f.name.startswith(loader)]
    assert {(f.file, f.line > 1000) for f in loaders} == {
        ("node:internal/modules/cjs/loader", True)
    }
    assert whole_share(spinning) > 0.98


def test_a_module_has_its_path_and_its_top_level(cbpfprof, node):
    run = cbpfprof.record("--", node, SCRIPTS / "module.mjs", 0.4)
    spinning = LocatedProfile(run.path).samples.under("spin")
    whole = spinning.where(
        lambda s: in_script(s, "module.mjs")[1:] == [("(anonymous node/module.mjs:1:1)", 9)]
    )
    assert whole.total > 0.8 * spinning.total > 50, spinning


def test_objects_that_move_are_never_misnamed(cbpfprof, node):
    flags = ["--expose-gc", "--stress-compaction"]
    run = cbpfprof.record("--", node, *flags, SCRIPTS / "moving.js", 1.2)
    named = Counter()
    for sample in LocatedProfile(run.path).samples:
        frames = [f for f in sample.frames if re.fullmatch(r"(inner|outer)\d+", f.name)]
        numbers = {int(frame.name[5:]) for frame in frames}
        assert len(numbers) <= 1, sample
        for number in numbers:
            assert {f.file for f in frames} == {f"script{number}.js"}
            assert {f.line for f in frames} <= {number + 1, 0}
            named[number] += sample.count
    print(f"share unnamed {run.stats['runtime_frames_unnamed']} of {run.stats['runtime_frames']}")
    assert len(named) > 3 and named.total() > 50


def test_a_function_does_not_take_the_name_of_one_that_had_its_memory(cbpfprof, node):
    flags = ["--expose-gc", "--no-compilation-cache", "--max-lazy", "--no-opt", "--no-sparkplug"]
    run = cbpfprof.record("--", node, *flags, SCRIPTS / "reuse.js", 50)
    pairs = Counter()
    for sample in run.samples:
        if pair := re.search(r"made(\d) via(\d)(?! \[guess)", " ".join(sample.names)):
            pairs[pair.groups()] += sample.count
    assert all(made == via for made, via in pairs), pairs
    assert pairs.total() > 20


def test_a_call_does_not_take_the_line_of_one_that_had_its_address(cbpfprof, node):
    flags = ["--allow-natives-syntax", "--expose-gc"]
    run = cbpfprof.record("--", node, *flags, SCRIPTS / "recompile.js", 20)
    samples = LocatedProfile(run.path).samples
    for side in ("left", "right"):
        called = samples.under(side, "choose")
        lines = {dict(in_script(s, "recompile.js"))["choose"] for s in called}
        assert lines - {0} == {line_of(side, "recompile.js")}, called


def test_a_builtin_without_a_frame_keeps_the_builtin_that_called_it(cbpfprof, node):
    run = cbpfprof.record("--", node, "--jitless", SCRIPTS / "frameless.js", 0.4)
    inside = run.samples.under("Builtins_NumberIsFinite", "check")
    whole = inside.where(lambda s: "[truncated]" not in s.names)
    assert whole.under("Builtins_ArrayEvery").total == whole.total, whole
    assert whole.total > 0.9 * inside.total > 20, inside


def test_a_call_of_a_bound_function_keeps_its_caller_or_is_marked(cbpfprof, node):
    run = cbpfprof.record("--", node, "--jitless", SCRIPTS / "frameless.js", 0.4, "bound")
    inside = run.samples.under("Builtins_CallBoundFunction", "check")
    whole = inside.where(lambda s: "[truncated]" not in s.names)
    assert whole.under("Builtins_ArrayEvery").total == whole.total, whole
    assert inside.total > 10


def test_calls_through_webassembly_skip_no_caller(cbpfprof, node):
    inlining = re.search(r"--(experimental-)?wasm-inlining ", output(node, "--v8-options"))
    flags = ["--perf-basic-prof", f"--no-{inlining[1] or ''}wasm-inlining"]
    then_tidy = ["sh", "-c", '"$@" & wait $!; rm /tmp/perf-$!.map', "sh"]
    run = cbpfprof.record("--", *then_tidy, node, *flags, SCRIPTS / "wasm.js", 0.2)
    ways = ["drive enter 1 2 3", "drive enter 1 wasm-to-js imported"]
    known = r"drive$|enter$|imported$|wasm-to-js|(?<=^wasm-function\[)\d"
    outlines = Counter()
    for sample in run.samples.where(lambda s: "[truncated]" not in s.names):
        found = [re.search(known, name) for name in reversed(sample.names) if "::" not in name]
        outlines[" ".join(match[0] for match in found if match)] += sample.count
    inside = {line: n for line, n in outlines.items() if re.search(r"\d|wasm|imported", line)}
    assert all(any(way.startswith(line) for way in ways) for line in inside), outlines
    assert sum(inside.values()) > 100


def test_a_running_server_shows_its_handler(cbpfprof, privileged, node, tool, tmp_path):
    with server_node.serve(tmp_path, node=node) as (url, handler):
        pid = int(output(tool("pgrep"), "-nf", "server.js serve"))
        with cbpfprof.recording("-p", pid) as run:
            output(tool("wrk"), "-t1", "-c4", "-d2s", url)
    served = run.samples.under("llhttp__internal_execute")
    chain = served.under(handler, "parserOnIncoming", "parserOnHeadersComplete", "uv_run")
    print(f"share {chain.total / served.total:.4f} of {served.total}")
    assert chain.total > 0.6 * served.total > 50, served
    assert chain.under("checksum").total > 0
    assert whole_share(served) > 0.95


def test_shares_agree_with_nodes_own_profiler(cbpfprof, node, tmp_path):
    """Both sample one run. V8's samples by the clock, so only its proportions can be compared."""
    flags = ["--cpu-prof", "--cpu-prof-name=own.json", "--no-turbo-inlining"]
    run = cbpfprof.record("--", node, *flags, SCRIPTS / "shares.js", 2)
    profile = json.loads((tmp_path / "own.json").read_text())
    names = {entry["id"]: entry["callFrame"]["functionName"] for entry in profile["nodes"]}
    theirs = Counter(names[number] for number in profile["samples"])
    functions = {"light": 0.1, "medium": 0.3, "heavy": 0.6}
    ours = {name: run.samples.under(name).total for name in functions}
    for name in functions:
        own, peer = ours[name] / sum(ours.values()), theirs[name] / sum(map(theirs.get, functions))
        print(f"share {name} {own:.3f} against {peer:.3f}")
        assert own == pytest.approx(functions[name], abs=0.06)
        assert own == pytest.approx(peer, abs=0.1)


def v8_file(node: str) -> Path:
    library = re.search(r"libnode\S* => (\S+)", output("ldd", node))
    return Path(library[1] if library else node)


def copy_with(node: str, folder: Path, values: dict[str, int]) -> list[object]:
    """The command for a copy of Node whose symbols, by the starts of their names, have new values.
    Each is pointed at such a number elsewhere in the file: Node does not go by its symbols."""
    source = v8_file(node)
    library = source != Path(node)
    contents = source.read_bytes()
    listing = output("nm", "-D", source)
    segments = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", output("readelf", "-lW", source))
    offset, address, size = (int(number, 16) for number in segments[0])

    for name, value in values.items():
        old = int(re.search(rf"^(\w+) \w {name}", listing, re.M)[1], 16)
        new = contents.index(struct.pack("<i", value), offset, offset + size) - offset + address
        contents = contents.replace(struct.pack("<QQ", old, 4), struct.pack("<QQ", new, 4))
    for part in ("bin", "lib"):
        (folder / part).mkdir(parents=True)
    program = Path(shutil.copy(node, folder / "bin")) if library else folder / "bin/node"
    (folder / "lib" / source.name if library else program).write_bytes(contents)
    program.chmod(0o755)
    return ["env", f"LD_LIBRARY_PATH={folder / 'lib'}:{source.parent}", program]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"_ZN2v88internal7Version6minor_E": 77}, "only the versions in Node"),
        ({"v8dbg_TaggedSize$": 4}, "v8dbg_TaggedSize is not 8"),
        ({"v8dbg_OneByteStringTag": 4}, "v8dbg_OneByteStringTag is not 8"),
        ({"v8dbg_class_Script__line_ends__": 64}, "script_line_ends is 64, not 56"),
        ({"v8dbg_class_BytecodeArray__data__": 72}, "bytecode_data is 72"),
    ],
    ids=["version", "compressed_pointers", "strings", "scripts", "bytecode"],
)
def test_another_build_gets_native_frames_and_one_notice(cbpfprof, node, tmp_path, values, cause):
    if "versions" in cause and v8_file(node) != Path(node):
        pytest.skip("V8 in a library reads its own version through that symbol")
    words = copy_with(node, tmp_path / "copy", values)
    twice = ["sh", "-c", '"$@"; "$@"', "sh"]
    run = cbpfprof.record("--", *twice, *words, SCRIPTS / "chain.js", 0.15)
    shutil.rmtree(tmp_path / "copy")
    assert run.stderr.count(cause) == 1, run.stderr
    assert run.samples.under("Builtins_JSEntry").total > 0
    assert run.stats["runtime_frames"] == 0


@pytest.mark.parametrize("kind", ["ByteArray", "ScopeInfo"])
def test_a_type_that_is_misnumbered_costs_names_and_is_counted(cbpfprof, tool, tmp_path, kind):
    """Types differ between builds, so no file is refused for them."""
    listing = output("nm", "-D", v8_file(tool("node")))
    trusted = "Trusted" * (f"v8dbg_type_Trusted{kind}__" in listing)
    words = copy_with(tool("node"), tmp_path / "copy", {f"v8dbg_type_{trusted}{kind}__": 999})
    run = cbpfprof.record("--", *words, SCRIPTS / "chain.js", 0.3)
    shutil.rmtree(tmp_path / "copy")
    truth = {*CALLERS, ("mix", line_of("mix")), (LEAF, line_of("leaf"))}
    sorting = LocatedProfile(run.path).samples.under("Builtins_ArrayTimSort")
    for sample in sorting:
        assert {name for name, _ in in_script(sample, "chain.js")} <= dict(truth).keys(), sample
    assert run.stats["runtime_frames_unnamed"] > 0.5 * sorting.total > 50


def test_a_walk_by_frame_pointers_alone_has_the_chain(cbpfprof, tool):
    run = cbpfprof.record("--unwind", "fp", "--", tool("node"), SCRIPTS / "chain.js", 0.4)
    samples = LocatedProfile(run.path).samples.under("Builtins_ArrayTimSort")
    assert samples.where(is_in_chain).total > 0.9 * samples.total > 100
