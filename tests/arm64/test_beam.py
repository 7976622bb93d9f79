"""Erlang's frames on arm64, with Debian's emulators."""

import os
import shutil
from pathlib import Path

import pytest

from guest import debian
from harness import erlang
from harness.erlang import CALLS_OF_C, STALE_CALLS, calls_under, has_chain, shape
from harness.located import LocatedProfile

SUITES = ["bookworm", "trixie"] if os.environ.get("CBPFPROF_RUNTIMES") else ["bookworm"]
LIBRARIES = ["libc6", "libstdc++6", "libgcc-s1", "zlib1g", "libtinfo6"]
OTP = "/usr/lib/erlang"


def install_later(guest, modules: Path) -> list[object]:
    """Debian 13's emulator needs its own C library, so it gets a root of its own."""
    later = debian.unpack("trixie", "arm64", ["erlang-base", *LIBRARIES])
    erts = f"{OTP}/{next(later.glob(f'.{OTP}/erts-*')).name}/bin"
    archive = shutil.make_archive(guest.shared / "trixie", "tar", later, "usr/lib")
    guest.run("sh", "-c", f"mkdir /tmp/13; cd /tmp/13; tar xf {archive}; ln -s usr/lib lib")
    guest.run("sh", "-c", "cd /tmp/13; mkdir dev; mount --bind /dev dev")
    guest.put(modules / "shop.beam", Path(f"/tmp/13{modules}/shop.beam"))
    settings = [f"ROOTDIR={OTP}", f"BINDIR={erts}", "EMU=beam", "PROGNAME=erl"]
    return ["env", *settings, "chroot", "/tmp/13", f"{erts}/erlexec"]


@pytest.fixture(scope="module", params=SUITES)
def samples(guest, request, tmp_path_factory):
    if not shutil.which("erlc"):
        pytest.skip("erlc is not installed")
    modules = erlang.compile_modules("erlc", tmp_path_factory.mktemp("erlang"))
    guest.put(modules / "shop.beam")
    erl = install_later(guest, modules) if request.param == "trixie" else [f"{OTP}/bin/erl"]
    command = [*erl, *erlang.QUIET, "-pa", modules, "-run", "shop", "main"]
    run = guest.record("-F", 199, "--", *command, 1000, "chain", "stale", *CALLS_OF_C)
    assert "native frames" not in run.stderr
    return LocatedProfile(run.path).samples


def test_a_known_chain_has_its_names_files_and_lines(samples):
    leaves = samples.under("shop:größe/2")
    chain = leaves.where(lambda s: has_chain(s) and shape(s).startswith("C process_main"))
    print(f"share {chain.total / leaves.total:.4f} of {leaves.total}")
    assert chain.total >= 0.93 * leaves.total > 100, leaves


@pytest.mark.parametrize("scene", CALLS_OF_C)
def test_c_code_stands_under_the_erlang_function_that_called_it(samples, scene):
    calls = erlang.calls_of_c(samples, scene)
    right = calls.where(lambda s: shape(s) == CALLS_OF_C[scene][1])
    print(f"share {right.total / calls.total:.4f} of {calls.total}")
    # These need the kernel's unwind tables, which are slow to come under emulation.
    assert right.total >= 0.6 * calls.total > 20, calls


def test_old_return_addresses_in_a_new_frame_are_no_callers(samples):
    assert {"wide/1", "first/1"} <= calls_under(samples, "shop:alternate/2") <= STALE_CALLS
    wide = samples.under("shop:wide/1")
    assert wide.under("shop:alternate/2").total >= 0.93 * wide.total
