"""Perl's frames on arm64."""

from harness.located import LocatedProfile
from harness.workloads import SOURCES
from test_runtime_perl import with_chain

SCRIPTS = SOURCES / "perl"


def test_perl_has_its_known_chain(guest):
    guest.put(SCRIPTS / "Shelf.pm")
    run = guest.record("--", "perl", guest.put(SCRIPTS / "chain.pl"), 0.6)
    samples = LocatedProfile(run.path).samples.under("Perl_amagic_call")

    assert with_chain(samples).total >= 0.85 * samples.total > 0, samples


def test_perl_threads_have_their_own_frames(guest):
    samples = guest.record("--", "perl", guest.put(SCRIPTS / "threads.pl"), 0.6).samples

    for name in "main::left", "main::right":
        assert samples.share(name, "main::spin") > 1 / 8, samples
