"""Debian's PHP on arm64: its frames, its JIT and its fibers."""

import pytest

from harness.located import LocatedProfile
from harness.php import (
    CALLERS,
    LEAF,
    MODES,
    ORDER,
    PLACES,
    SCRIPTS,
    at,
    in_order,
    in_script,
    outline,
    php_frames,
    php_names,
)


def record(guest, mode: str, script: str, seconds: float):
    for source in SCRIPTS.glob("*.php"):
        guest.put(source)
    settings = ["zend_extension=opcache", *MODES[mode]] if MODES[mode] else []
    words = [word for setting in settings for word in ("-d", setting)]
    run = guest.record("--", "php8.2", "-n", *words, SCRIPTS / script, seconds)
    return LocatedProfile(run.path).samples


@pytest.mark.parametrize("mode", ["plain", "function_jit"])
def test_a_php_chain_has_its_names_lines_and_places(guest, mode):
    samples = in_script(record(guest, mode, "chain.php", 0.3))

    chain = samples.where(lambda s: php_names(s)[:1] == [LEAF] and php_frames(s)[1:] == CALLERS)
    placed = chain.where(lambda s: in_order(s.names, ORDER) and "[truncated]" not in s.names)
    print(f"{chain.total} of {samples.total} have the chain, and {placed.total} in its place")
    assert placed.total >= 0.95 * samples.total > 0, samples
    if mode == "plain":
        on_line = chain.where(lambda s: php_frames(s)[0] == at(LEAF, "leaf"))
        assert on_line.total >= 0.95 * chain.total
    else:
        assert chain.under("[anon]").total >= 0.9 * chain.total


def test_php_frames_stand_below_their_native_callers_and_fibers(guest):
    samples = record(guest, "plain", "places.php", 0.05)

    whole = samples.where(lambda s: "[truncated]" not in s.names)
    for leaf, way in PLACES.items():
        found = {outline(sample) for sample in whole.under(leaf)}
        assert found == {f"execute_ex {{file:places.php}} repeat {way}"}, samples.under(leaf)
