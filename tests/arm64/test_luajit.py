"""LuaJIT's own frames on arm64."""

from pathlib import Path

import pytest

from guest import debian
from harness import luajit
from harness.located import LocatedProfile
from harness.luajit import MODES, SCRIPTS


def record(guest, mode: str, script: str, seconds: float, program: object = "luajit"):
    for name in (script, "shop.lua"):
        guest.put(SCRIPTS / name)
    run = guest.record("--", program, MODES[mode], SCRIPTS / script, seconds)
    return LocatedProfile(run.path).samples


@pytest.mark.parametrize("mode", MODES)
def test_luajit_has_a_known_chain(guest, mode):
    luajit.check_chain(record(guest, mode, "chain.lua", 1), mode, 0.93)


@pytest.mark.parametrize("mode", MODES)
def test_luajit_has_c_code_below_its_callers(guest, mode):
    luajit.check_places(record(guest, mode, "places.lua", 0.15))


def test_luajit_has_the_functions_that_a_trace_inlines(guest):
    luajit.check_inlined(record(guest, "traces", "inlined.lua", 0.5))


def test_luajit2_has_a_known_chain(guest):
    program = guest.put(
        debian.unpack("bookworm", "arm64", ["luajit2"]) / "usr/bin/luajit", Path("/tmp/luajit")
    )
    samples = record(guest, "traces", "chain.lua", 1, program)
    luajit.check_chain(samples, "traces", 0.93)
