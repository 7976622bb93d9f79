"""Ruby on arm64. Debian's has no YJIT, so that is tested with each statically linked
$CBPFPROF_RUNTIMES/arm64/ruby-*/bin/ruby."""

import os
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.ruby import (
    SCRIPTS,
    SPIN,
    TASKS,
    YJIT,
    callers_of_spin,
    is_uncut,
    ruby_frames,
    with_chain,
)

OTHERS = sorted(Path(os.environ.get("CBPFPROF_RUNTIMES", "/nonexistent")).glob("arm64/ruby-*"))


@pytest.fixture(scope="module", params=[None, *OTHERS], ids=lambda p: p.name if p else "system")
def ruby(request, guest) -> list[object]:
    for name in ("clock", "chain", "tasks", "garbage", "callbacks"):
        guest.put(SCRIPTS / f"{name}.rb")
    if not request.param:
        return ["ruby", "--disable-gems"]
    return [guest.put(request.param / "bin/ruby"), "--disable-gems", *YJIT]


def test_a_known_chain_has_its_names_lines_and_places(guest, ruby):
    ungated = ["sh", "-c", 'exec "$@" </dev/null', "sh"]
    run = guest.record("-F", "997", "--", *ungated, *ruby, SCRIPTS / "chain.rb", 1.5)
    samples = LocatedProfile(run.path).samples.under("Shop::Shelf.open")
    chain = with_chain(samples)
    print(f"{chain.total} of {samples.total} have the chain, of {run.samples.total} in all")
    assert chain.total >= (0.93 if "--yjit" in ruby else 0.97) * samples.total > 1000, samples
    mappings = {ruby_frames(sample)[0].mapping.path for sample in chain}
    assert ("//anon" in mappings) == ("--yjit" in ruby)


def test_threads_fibers_and_children_have_their_own_whole_stacks(guest, ruby):
    spinning = guest.record("--", *ruby, SCRIPTS / "tasks.rb", 0.2).samples.under(SPIN)
    assert callers_of_spin(spinning.where(is_uncut)) == TASKS
    assert spinning.where(is_uncut).total >= 0.9 * spinning.total


def test_garbage_collection_has_a_frame_of_its_own(guest, ruby):
    samples = guest.record("--", *ruby, SCRIPTS / "garbage.rb", 0.3).samples
    assert samples.under("Object#collect").share("(garbage collection)") > 0.8
    assert samples.under("Object#count").share("(garbage collection)") == 0


def test_calls_from_c_keep_their_places_at_every_instruction(guest, ruby):
    rounds = guest.record("--", *ruby, SCRIPTS / "callbacks.rb", 1).samples.under("Object#round")
    print(f"{rounds.where(is_uncut).total} of {rounds.total} are placed")
    assert rounds.where(is_uncut).total >= 0.9 * rounds.total > 0
