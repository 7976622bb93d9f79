""".NET's frames on arm64, in each runtime under $CBPFPROF_RUNTIMES/arm64. Debian has none."""

import pytest

from harness.dotnet import CASES, arm64_runtimes, compile_for_arm64
from harness.dotnet_cases import (
    CHAIN,
    TIERS,
    assert_chain_has_lines,
    assert_dispatch_skips_no_caller,
    assert_loop_is_one_frame,
    assert_runtime_is_walked,
    callers_of,
    unnamed_share,
)
from harness.located import LocatedProfile
from harness.stacks import share_holding, whole_share

RUNTIMES = arm64_runtimes()

pytestmark = pytest.mark.skipif(not RUNTIMES, reason="no .NET for arm64: see docs/arm64.md")


@pytest.fixture(scope="module", params=RUNTIMES)
def cases(guest, request, tmp_path_factory):
    program = compile_for_arm64(RUNTIMES[request.param], tmp_path_factory.mktemp("cases"), *CASES)
    yield guest.put(program)
    guest.run("rm", program)


def record(guest, *command):
    """All samples, and those of the measured parts."""
    run = guest.record("-F", 1999, "--", "env", *command)
    assert "only native frames" not in run.stderr
    samples = LocatedProfile(run.path).samples
    return samples, samples.where(thread_comm="measured")


@pytest.mark.parametrize("tier", ["unoptimized", "optimized"])
def test_dotnet_shows_a_known_chain_with_its_lines(guest, cases, tier):
    _, samples = record(guest, *TIERS[tier], cases, 0.2, "chain")

    print(f"share {share_holding(samples, *CHAIN):.4f} of {samples.total}")
    assert share_holding(samples, *CHAIN) > 0.95
    assert whole_share(samples) > 0.97
    assert_chain_has_lines(samples, has_every_line=tier == "unoptimized")


def test_dotnet_shows_a_method_that_is_replaced_on_the_stack_once(guest, cases):
    assert_loop_is_one_frame(record(guest, cases, 0.3, "loop")[1])


def test_dotnet_skips_no_caller_in_stubs_prologues_and_epilogues(guest, cases):
    assert_dispatch_skips_no_caller(record(guest, cases, 0.3, "dispatch")[1])


def test_dotnet_walks_native_code_the_collector_and_exceptions(guest, cases):
    everything, samples = record(guest, cases, 0.2, "native", "allocate", "throw")

    print(f"whole {whole_share(samples):.4f}, unnamed {unnamed_share(samples):.4f}")
    print(f"from the start, whole {whole_share(everything):.4f} of {everything.total}")
    assert_runtime_is_walked(samples, cases.name)


def test_dotnet_gives_freed_code_no_successors_name(guest, cases):
    _, samples = record(guest, cases, 0.6, "emit")

    for name in ("Even", "Odd"):
        callers = callers_of(samples, rf"Shop\.Cases\.{name}\(\)")
        assert {c for c in callers if not c.endswith(" [guess]")} - {"[anon]"} == {f"Calls{name}"}
