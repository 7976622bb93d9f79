"""Ruby's own frames, interpreted and under YJIT."""

import functools
import json
import os
import signal
import subprocess
from collections import Counter

import pytest

from harness import server_ruby
from harness.host import need_rate
from harness.located import LocatedProfile
from harness.processes import wait_until
from harness.profiler import need_privileges
from harness.ruby import (
    LEAF,
    SCRIPTS,
    SPIN,
    TASKS,
    YJIT,
    callers_of_spin,
    is_uncut,
    line_of,
    ruby_frames,
    ruby_names,
    with_chain,
)
from harness.runtimes import versions
from harness.servers import CONTAINER
from harness.stacks import is_whole
from harness.workloads import ROOT

VERSIONS = versions("ruby")
COLLECTOR = "(garbage collection)"
MODES = {"interpreted": [], "yjit": YJIT}

thorough = pytest.mark.skipif(
    "CBPFPROF_RUNTIMES" not in os.environ, reason="make test-runtimes runs it"
)


@pytest.fixture(params=VERSIONS)
def ruby(request, tool) -> list[str]:
    return [tool(VERSIONS[request.param]), "--disable-gems"]


@functools.cache
def accepts(*command: str) -> bool:
    result = subprocess.run([*command, "-e", ""], capture_output=True)
    return not result.returncode and not result.stderr


def with_flags(ruby: list[str], flags: list[str]) -> list[str]:
    if not accepts(*ruby, *flags):
        pytest.skip(f"this Ruby lacks {' '.join(flags)}")
    return [*ruby, *flags]


@pytest.fixture(params=MODES)
def any_mode(request, ruby) -> list[str]:
    return with_flags(ruby, MODES[request.param])


def record_chain(cbpfprof, spawn, command):
    need_privileges()
    target = spawn(*command, SCRIPTS / "chain.rb", 1).at_gate()
    with cbpfprof.recording("-p", target.pid) as run:
        target.release()
        target.at_gate()
    samples = LocatedProfile(run.path).samples
    chain = with_chain(samples)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    # A busy machine may run out of stack copies before the tables are loaded.
    return chain, max(samples.total - run.stats["truncated"]["copy_budget"], 1)


def test_a_known_chain_has_its_names_lines_and_places(cbpfprof, spawn, any_mode):
    chain, total = record_chain(cbpfprof, spawn, any_mode)
    is_jit = "--yjit" in any_mode
    assert chain.total >= (0.93 if is_jit else 0.97) * total
    assert chain.where(is_whole) == chain

    leaves = Counter()
    for sample in chain:
        leaves[sample.user_names[0], ruby_frames(sample)[0].mapping.path] += sample.count
    assert leaves[LEAF, "//anon" if is_jit else "[interpreted]"] >= 0.3 * chain.total

    on_line = chain.where(lambda s: ruby_frames(s)[0].line == line_of("chain.rb", "leaf"))
    no_line = chain.where(lambda s: ruby_frames(s)[0].line == 0)
    assert (no_line if is_jit else on_line).total >= 0.7 * chain.total
    assert on_line.total + no_line.total >= 0.98 * chain.total


@thorough
@pytest.mark.parametrize(
    "flags", [[*YJIT, "--yjit-perf=fp"], ["--zjit", "--zjit-call-threshold=2"]], ids=["fp", "zjit"]
)
def test_compiled_code_with_frame_pointers_is_walked_too(cbpfprof, spawn, ruby, flags):
    chain, total = record_chain(cbpfprof, spawn, with_flags(ruby, flags))
    assert chain.total >= 0.93 * total
    assert chain.where(lambda s: ruby_frames(s)[0].line == 0).total >= 0.7 * chain.total


def test_each_kind_of_frame_is_named(cbpfprof, ruby):
    run = cbpfprof.record("--", *ruby, SCRIPTS / "kinds.rb", 0.03)
    samples = LocatedProfile(run.path).samples
    expected = [
        [],
        ["Tools.sharpen"],
        ["Pair#swap"],
        ["nameless"],
        ["only"],
        ["Shelf#count", "Audit#count"],
        ["Shelf#original"],
        ["Shelf#+"],
        ["Shelf#method_missing"],
        [
            *("block (2 levels) in Shelf#nested", "Array#map"),
            *("block in Shelf#nested", "Array#map", "Shelf#nested"),
        ],
        ["block in Shelf#escape"],
        ["block in Shelf#borrow", "BasicObject#instance_eval", "Shelf#borrow"],
        ["Shelf#descend"] * 301,
        ["rescue in Shelf#recover", "Shelf#recover"],
        ["block (2 levels) in generate", "Array#map", "Shelf#generated"],
        ["Shelf#long"],
    ]
    assert callers_of_spin(samples) == {(*names, "<main>") for names in expected}
    long = [f for s in samples.under(SPIN) for f in s.frames if f.name == "Shelf#long"]
    assert {(frame.file, frame.line) for frame in long} == {("long.rb", 402)}


def check_tasks(run):
    assert callers_of_spin(run.samples) == TASKS
    assert callers_of_spin(run.samples.where(is_uncut)) == TASKS
    spinning = run.samples.under(SPIN)
    cut = spinning.total - spinning.where(is_uncut).total
    assert cut <= 0.05 * spinning.total + run.stats["truncated"]["copy_budget"]


def test_threads_fibers_and_children_have_their_own_whole_stacks(cbpfprof, any_mode):
    check_tasks(cbpfprof.record("--", *any_mode, SCRIPTS / "tasks.rb", 0.15))


@thorough
def test_threads_that_share_a_native_one_do_too(cbpfprof, ruby):
    check_tasks(
        cbpfprof.record("--", "env", "RUBY_MN_THREADS=1", *ruby, SCRIPTS / "tasks.rb", 0.15)
    )


def test_garbage_collection_has_a_frame_of_its_own(cbpfprof, ruby):
    samples = cbpfprof.record("--", *ruby, SCRIPTS / "garbage.rb", 0.3).samples
    collecting = samples.under("Object#collect")
    marked = collecting.where(lambda s: ruby_names(s)[:2] == [COLLECTOR, "GC.start"])
    assert marked.total >= 0.8 * collecting.total > 0
    assert samples.under("Object#count").total > 0
    assert not samples.under("Object#count").under(COLLECTOR)


def test_a_freed_method_lends_no_name_to_its_successor(cbpfprof, ruby):
    run = cbpfprof.record("--", *ruby, SCRIPTS / "reuse.rb", 0.7)
    seen = Counter()
    for sample in LocatedProfile(run.path).samples.under(SPIN):
        names = ruby_names(sample)
        lasting, block, _, method = ruby_frames(sample)[names.index(SPIN) + 1 :][:4]
        if lasting.name.startswith("Object#beside_"):
            assert block.name == "[unknown]" or block.file == f"{lasting.name[-3:]}.rb"
            continue
        name = lasting.name.removeprefix("Object#under_")
        for frame, truth in ((block, f"block in {name}"), (method, name)):
            if frame.name != "[unknown]" and name != "[unknown]":
                assert (frame.name, frame.file) == (truth, f"{name}.rb")
                seen[name] += sample.count
    assert seen["ant"] > 0 < seen["bee"]


@pytest.mark.parametrize("kind", ["method", "eval"])
def test_freed_code_gets_no_file_from_a_successor_of_its_name(cbpfprof, ruby, kind):
    run = cbpfprof.record("--", *ruby, SCRIPTS / "namesakes.rb", kind, 0.4)
    files = Counter()
    for sample in LocatedProfile(run.path).samples.under(SPIN):
        lasting, block, _, outer = ruby_frames(sample)[ruby_names(sample).index(SPIN) + 1 :][:4]
        for frame in (block, outer):
            if "[unknown]" not in (frame.name, lasting.name):
                files[lasting.name.removeprefix("Object#under_"), frame.file] += sample.count
    assert set(files) == {("ant", "ant.rb"), ("bee", "bee.rb")}, files


def test_dead_code_that_awaits_its_sweep_gets_no_text_of_a_stranger(cbpfprof, spawn, ruby):
    target = spawn(*ruby, SCRIPTS / "unswept.rb").at_gate()

    def is_known() -> bool:
        target.stdin.write(b"warm\n")
        target.at_gate()
        return "runs Ruby" in (run.folder / "stderr").read_text()

    with cbpfprof.recording("--verbose", "-p", target.pid) as run:
        wait_until(is_known)
        run.process.send_signal(signal.SIGSTOP)
        target.release()
        target.at_gate()
        run.process.send_signal(signal.SIGCONT)
    samples = LocatedProfile(run.path).samples.under(SPIN)
    frames = {(frame.name, frame.file) for sample in samples for frame in ruby_frames(sample)}
    assert not [frame for frame in frames if "stranger" in "".join(frame)]
    # Half of the code lives on, in the same pages.
    living = {name for name, _ in frames if name.startswith("block in living")}
    assert len(living) >= 10


@thorough
def test_old_return_addresses_in_a_frame_of_zjit_are_no_callers(cbpfprof, ruby):
    zjit = with_flags(ruby, ["--zjit", "--zjit-call-threshold=2"])
    run = cbpfprof.record("--", *zjit, SCRIPTS / "spills.rb", 0.5)
    samples = run.samples.under("Object#wide", "Object#round")
    whole = samples.where(is_uncut)
    print(f"whole {whole.total / samples.total:.4f} of {samples.total}")
    assert whole.total >= 0.9 * max(samples.total - run.stats["truncated"]["copy_budget"], 1)


def test_calls_that_are_half_made_put_no_frame_in_a_wrong_place(cbpfprof, any_mode):
    run = cbpfprof.record("--", *any_mode, SCRIPTS / "callbacks.rb", 0.7)
    rounds = run.samples.under("Object#round")
    placed = rounds.where(is_uncut)
    print(f"placed {placed.total / rounds.total:.4f} of {rounds.total}")
    assert placed.total >= 0.8 * (rounds.total - run.stats["truncated"]["copy_budget"])
    callers = {
        "Key#<=>": ["Array#sort", "Object#by_sort"],
        "Key#hash": ["Array#uniq", "Object#by_hash"],
        "block in Object#by_yield": ["Array#sum", "Object#by_yield"],
    }
    wrong = 0
    for callee, truth in callers.items():
        for sample in placed.under(callee):
            names = ruby_names(sample)
            gap = sample.names.index(truth[-1]) - sample.names.index(callee)
            wrong += sample.count * (names[names.index(callee) + 1 :][:2] != truth or gap < 3)
    assert placed.under("Key#<=>").total > 0
    assert wrong <= 0.005 * placed.total + 2


WAITS = """
def wait_for_input = $stdin.read
def doze = sleep
dozer = Thread.new { doze }
Thread.pass until dozer.stop?
puts "ready"
$stdout.flush
wait_for_input
"""


@pytest.mark.parametrize("mode", ["--off-cpu", "--wall"])
def test_threads_that_wait_throughout_have_their_frames(cbpfprof, spawn, ruby, mode):
    need_privileges()
    target = spawn(*ruby, "-e", WAITS).at_gate()
    result = cbpfprof.run("-o", "out.pb.gz", mode, "-p", target.pid, "-d", "0.7")
    assert result.returncode == 0, result.stderr
    samples = LocatedProfile(cbpfprof.folder / "out.pb.gz").samples
    stacks = {tuple(ruby_names(sample)) for sample in samples}
    assert ("IO#read", "Object#wait_for_input", "<main>") in stacks
    assert ("Kernel#sleep", "Object#doze", "block in <main>") in stacks


def test_a_server_in_a_container_has_its_handler_in_whole_stacks(cbpfprof, tool, ruby, tmp_path):
    need_privileges()
    command = [ruby[0], *(YJIT[:1] + YJIT[2:] if accepts(*ruby, *YJIT) else [])]
    with (
        server_ruby.serve(tmp_path, CONTAINER, command) as (url, handler),
        cbpfprof.recording("-a", "--comm", "ruby|server|webrick") as run,
    ):
        subprocess.run([tool("wrk"), "-t1", "-c4", "-d2s", url], check=True, capture_output=True)
    work = run.samples.under("Shop::Orders#total")
    chain = [
        handler,
        "WEBrick::HTTPServlet::AbstractServlet#service",
        "WEBrick::HTTPServer#service",
    ]
    chain += ["WEBrick::HTTPServer#run", "block in WEBrick::GenericServer#start_thread"]
    right = work.where(lambda s: ruby_names(s)[-5:] == chain and is_uncut(s) and is_whole(s))
    print(f"chain {right.total / work.total:.4f} of {work.total};", end=" ")
    print(f"whole {run.stats['whole_stacks'] / run.samples.total:.4f} of {run.samples.total}")
    assert right.total >= 0.9 * (work.total - run.stats["truncated"]["copy_budget"])
    assert right.total > 0


@thorough
def test_shares_agree_with_stackprof(cbpfprof, tool):
    if not accepts(tool("ruby"), "-rstackprof", "-rrdoc"):
        pytest.skip("ruby-stackprof is not installed")
    need_rate(2999)
    pages = [ROOT / "docs" / name for name in ("runtimes.md", "jit.md")]
    run = cbpfprof.record("-F", 2999, "--", "ruby", SCRIPTS / "document.rb", 3, *pages)
    theirs = json.loads(run.stdout)
    ours = Counter()
    for sample in run.samples.under("Object#measured").where(lambda s: COLLECTOR not in s.names):
        # StackProf gives a block the name of its method.
        ours.update(dict.fromkeys({n.split(" in ")[-1] for n in ruby_names(sample)}, sample.count))

    gaps = {
        name: abs(count / theirs["Object#measured"] - ours[name] / ours["Object#measured"])
        for name, count in theirs.items()
        if name.startswith("RDoc") and count > 0.02 * theirs["Object#measured"]
    }
    worst = max(gaps, key=gaps.get)
    print(f"{len(gaps)} methods; at most {gaps[worst]:.4f} apart, in {worst}")
    assert len(gaps) > 15
    assert gaps[worst] < 0.03


def test_an_unknown_version_gets_native_frames_and_one_line(cbpfprof, workload):
    run = cbpfprof.record("--", workload("ruby_like", "-rdynamic"), 400)
    (line,) = [line for line in run.stderr.splitlines() if "only native frames" in line]
    assert "Ruby 2.7.8" in line
    assert line.endswith("only versions 3.1 to 4.0 are known")
    assert run.samples.under("ruby_init").total > 0
