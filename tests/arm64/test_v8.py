"""V8's frames on arm64: in Debian's Node, and in any under $CBPFPROF_RUNTIMES/arm64."""

import os
from pathlib import Path

import pytest

from guest import debian
from harness.located import LocatedProfile
from harness.node_chain import (
    CALLERS,
    SCRIPTS,
    TIERS,
    assert_short_calls,
    in_script,
    is_in_chain,
    is_running,
)
from harness.pprof import Samples

OTHERS = Path(os.environ.get("CBPFPROF_RUNTIMES", "/nonexistent"), "arm64")
NODES = {"debian": None} | {p.parents[1].name: p for p in sorted(OTHERS.glob("nodejs-*/bin/node"))}


@pytest.fixture(scope="module", params=NODES)
def node(guest, request):
    if not NODES[request.param]:
        yield "node"
        return
    # Node 26 needs it.
    atomic = debian.unpack("bookworm", "arm64", ["libatomic1"])
    library = Path("/usr/lib/aarch64-linux-gnu/libatomic.so.1")
    guest.put(atomic / library.relative_to("/"), library)
    copy = guest.put(NODES[request.param], Path("/tmp/other/node"))
    yield copy
    guest.run("rm", copy)


def record(guest, node, flags, script, *arguments) -> Samples:
    if node == "node":  # it has no Maglev
        flags = [flag for flag in flags if "maglev" not in flag]
    run = guest.record("--", node, *flags, guest.put(SCRIPTS / script), *arguments)
    assert "only native frames" not in run.stderr
    return LocatedProfile(run.path).samples


@pytest.mark.parametrize("tier", ["default", "baseline"])
def test_node_shows_a_known_chain(guest, node, tier):
    samples = record(guest, node, TIERS[tier], "chain.js", 0.2, 0).where(is_running)
    chain = samples.where(is_in_chain)
    print(f"share {chain.total / samples.total:.4f} of {samples.total}")
    assert chain.total >= 0.9 * samples.total > 100, samples.where(lambda s: not is_in_chain(s))
    assert samples.where(lambda s: "[truncated]" in s.names).total < 0.02 * samples.total

    assert chain.under("mix").total > 0.3 * chain.total
    for sample in samples.where(lambda s: "weigh" in s.names):
        assert in_script(sample, "chain.js")[1 - len(CALLERS) :] == CALLERS[1:], sample


@pytest.mark.parametrize("tier", ["interpreted", "not_inlined"])
def test_node_skips_no_caller_in_short_calls(guest, node, tier):
    samples = record(guest, node, TIERS[tier], "calls.js", 0.3).where(is_running)
    assert_short_calls(samples, tier)
