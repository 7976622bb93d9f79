"""Perl's own frames."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.pprof import Sample, Samples
from harness.runtimes import versions
from harness.stacks import TRUNCATED
from harness.workloads import ROOT, SOURCES

VERSIONS = versions("perl")
SCRIPTS = SOURCES / "perl"
LOOP = "Perl_runops_standard"


def at(function: str, tag: str, script: str = "Shelf.pm") -> tuple[str, str, int]:
    lines = (SCRIPTS / script).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"# tag: {tag}"))
    return function, str(SCRIPTS / script), number


LEAF = at("Shelf::größe", "leaf")
CLOSURE = f"Shelf::__ANON__[Shelf.pm:{at('', 'closure')[2]}]"
CALLERS = [
    at("Shelf::plus", "plus"),
    at("Shelf::weigh", "weigh"),
    at(CLOSURE, "closure"),
    at(CLOSURE, "closure"),
    at("Shelf::order", "order"),
    ("(eval)", "(eval)", 1),
    at("main::serve", "serve", "chain.pl"),
    at("{file:chain.pl}", "main", "chain.pl"),
]


@pytest.fixture(params=VERSIONS)
def perl(request, tool) -> str:
    return tool(VERSIONS[request.param])


def perl_frames(sample: Sample) -> list[tuple[str, str, int]]:
    own = [f for f in sample.frames if f.mapping and f.mapping.path == "[interpreted]"]
    return [(frame.name, frame.file, frame.line) for frame in own]


def perl_names(sample: Sample) -> list[str]:
    return [name for name, _, _ in perl_frames(sample)]


def in_order(names: list[str], wanted: list[str]) -> bool:
    rest = iter(names)
    return all(name in rest for name in wanted)


def with_chain(samples: Samples) -> Samples:
    whole = samples.where(lambda s: TRUNCATED not in s.names)
    return whole.where(lambda s: perl_names(s)[:1] == [LEAF[0]] and perl_frames(s)[1:] == CALLERS)


def test_a_known_chain_has_its_names_files_lines_and_places(cbpfprof, perl, spawn, tmp_path):
    """The system's runs under another name. The others find their libraries by their own path."""
    is_movable = perl == "/usr/bin/perl"
    target = spawn(
        shutil.copy(perl, tmp_path / "billing") if is_movable else perl, SCRIPTS / "chain.pl", 200
    )
    target.read_line()
    samples = LocatedProfile(cbpfprof.record("-p", target.pid, "-d", 0.6).path).samples
    chain = with_chain(samples)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    assert chain.total >= 0.97 * samples.total > 0, samples
    assert chain.where(lambda s: perl_frames(s)[0] == LEAF).total >= 0.9 * chain.total

    order = [LEAF[0], "Shelf::plus", LOOP, "Perl_amagic_call", "Shelf::weigh", CLOSURE, LOOP]
    order += [CLOSURE, LOOP, "Perl_pp_sort", "Shelf::order", "{file:chain.pl}", LOOP, "perl_run"]
    assert chain.where(lambda s: not in_order(s.names, order)).total == 0


def test_a_command_has_its_chain(cbpfprof, perl):
    run = cbpfprof.record("--", perl, SCRIPTS / "chain.pl", 1)
    samples = LocatedProfile(run.path).samples.under("Perl_amagic_call")
    assert with_chain(samples).total >= 0.85 * samples.total > 0, samples


def test_calls_that_begin_and_end_all_the_time_have_no_false_caller(cbpfprof, perl):
    run = cbpfprof.record("-F", 3989, "--", perl, SCRIPTS / "churn.pl", 1)
    samples = LocatedProfile(run.path).samples.where(perl_frames)
    callers = {f"main::from_{name}": f"main::{name}" for name in ("sorts", "dies", "matches")}
    callers |= {"main::from_DESTROY": "Temporary::DESTROY", "Temporary::DESTROY": "main::destroys"}
    callers |= {"main::odd": "{file:odd.pl}", "main::even": "{file:even.pl}"}
    places = {"main::odd": ("odd.pl", 100), "main::even": ("even.pl", 200)}
    places |= {"{file:odd.pl}": places["main::odd"], "{file:even.pl}": places["main::even"]}
    for name in "sorts", "dies", "destroys", "matches":
        places[f"main::{name}"] = at("", name, "churn.pl")[1:]
    for sample in samples:
        frames = perl_frames(sample)
        for (name, file, line), (caller, _, _) in zip(frames, frames[1:], strict=False):
            assert caller in (callers.get(name, caller), "(eval)", "[unknown]"), sample.names
            assert not line or (file, line) == places.get(name, (file, line)), frames
            assert name in places or not re.fullmatch(r"{file:.*(?<!\.pm)}", name, re.S), frames
    for name in "main::from_sorts", "main::from_dies", "main::from_DESTROY", "Temporary::DESTROY":
        assert samples.under(name).total > 0, name
    assert samples.share(TRUNCATED) < 0.03, samples.under(TRUNCATED)


def test_a_freed_name_does_not_give_way_to_its_successor(cbpfprof, perl):
    samples = LocatedProfile(cbpfprof.record("--", perl, SCRIPTS / "renamed.pl", 0.6).path).samples
    names = {"left": "Left::work", "right": "Right::work", "other": "Left::other"}
    for caller, name in (names | {"kept": "Kept::work"}).items():
        stacks = [perl_names(sample) for sample in samples.under(f"main::calls_{caller}")]
        callees = {stack[0].partition("[")[0] for stack in stacks} - {f"main::calls_{caller}", ""}
        assert callees and callees <= {name, "__ANON__"}, caller
    assert samples.under("Kept::work"), samples


def test_each_thread_has_its_own_interpreter(cbpfprof, perl):
    samples = cbpfprof.record("--", perl, SCRIPTS / "threads.pl", 1).samples
    left, right = (samples.under(LOOP, f"main::{name}", "main::spin") for name in ("left", "right"))
    assert min(left.total, right.total) > samples.total / 8, samples
    assert left.label_values("tid").isdisjoint(right.label_values("tid"))
    assert not any("{file:threads.pl}" in sample.names for sample in [*left, *right])


def test_a_sleeping_script_has_its_frames(cbpfprof, perl, spawn):
    target = spawn(perl, "-e", "sub rest { $| = 1; print qq(resting\n); <STDIN> } rest()")
    target.read_line()
    samples = cbpfprof.record("--off-cpu", "-p", target.pid, "-d", 0.5).samples
    assert samples.under("{file:-e}", "main::rest", "Perl_do_readline"), samples


def test_shares_agree_with_perls_own_caller(cbpfprof, perl):
    """Of its 6,000 samples or more, three points are over four deviations."""
    if len(VERSIONS) == 1:
        pytest.skip("it is slow; `make test-runtimes` runs it")
    run = cbpfprof.record("--", perl, SCRIPTS / "own_profile.pl", 25)
    ours = run.samples.under("main::format_pod").where(lambda s: "main::note" not in s.names)
    theirs = dict(line.split() for line in run.stdout.splitlines()[1:])
    named = {
        name: float(share) for name, share in theirs.items() if re.match(r"Pod::[\w:]+$", name)
    }
    gaps = {
        name: abs(ours.share(name) - share) for name, share in named.items() if "ANON" not in name
    }
    print(f"largest gap {max(gaps.values()):.4f} over {len(gaps)} subs; {run.stdout.split()[0]}")
    assert len(gaps) > 20
    assert max(gaps.values()) < 0.03, sorted(gaps.items(), key=lambda item: -item[1])[:5]


def test_the_layouts_are_those_of_the_headers(perl):
    ask = [perl, "-MConfig", "-e", "print qq($Config{archlibexp}/CORE)"]
    core = Path(subprocess.check_output(ask, text=True))
    row = subprocess.check_output([ROOT / "scripts/perl-layout", core], text=True)
    version, offsets = re.match(r"{\n  \.version = (\d+),(.*)", row, re.S).groups()
    table = (ROOT / "userspace/runtime/perl/layouts.inc").read_text()
    rows = re.findall(r"\.version = (\d+),(.*?\n},\n)", table, re.S)
    assert [text for since, text in rows if int(since) <= int(version)][-1] == offsets
