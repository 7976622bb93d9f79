"""Lines and inlined calls, wherever the debug information is kept."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import symbolizers
from harness.profiler import PROGRAM
from harness.symbolizers import debug_path, llvm_chains, our_chains, output_of, random_places
from harness.workloads import SOURCES

SOURCE = SOURCES / "inlines.cc"
CHAIN = ["mill::Wheel::turn", "mill::grind", "work", "main"]
DISCARD = "-ffunction-sections -Wl,--gc-sections"

# How it is compiled, and what is then done to the file {0}, of which {0}2 is a copy.
DWZ = "dwz -m {0}.shared -M {0}.shared {0} {0}2"
ZLIB = "objcopy --compress-debug-sections=zlib {0}"
BUILDS = {
    "DWARF 4": ("g++ -gdwarf-4", ""),
    "DWARF 5": ("g++ -gdwarf-5", ""),
    "64-bit DWARF": ("g++ -gdwarf-5 -gdwarf64", ZLIB),
    "zlib": ("g++", ZLIB),
    "zdebug": ("g++", "objcopy --compress-debug-sections=zlib-gnu {0}"),
    "zstd": ("g++", "objcopy --compress-debug-sections=zstd {0}"),
    "dwz": ("g++", f"{DWZ} && {ZLIB}"),
    "dwz 5": ("g++ -gdwarf-5", DWZ.replace("dwz", "dwz --dwarf-5")),
    "LTO": ("g++ -flto", ZLIB),
    "split 4": ("g++ -gdwarf-4 -gsplit-dwarf", ""),
    "split 5": ("g++ -gdwarf-5 -gsplit-dwarf", ""),
    "package 4": ("g++ -gdwarf-4 -gsplit-dwarf", "llvm-dwp *.dwo -o {0}.dwp && rm *.dwo"),
    "clang": ("clang++", ZLIB),
    "clang split": ("clang++ -gsplit-dwarf", ""),
    "clang package": ("clang++ -gsplit-dwarf", "llvm-dwp *.dwo -o {0}.dwp && rm *.dwo"),
    "discarded, bfd": (f"g++ {DISCARD}", ""),
    "discarded, gold": (f"g++ {DISCARD} -fuse-ld=gold", ""),
    "discarded, lld": (f"clang++ {DISCARD} -fuse-ld=lld", ""),
}


def shell(folder, script):
    subprocess.run(script, shell=True, check=True, cwd=folder)


def build(folder, compiler="g++", then=""):
    """Returns the program, and a copy from before `then`."""
    program, plain = folder / "inlines", folder / "plain"
    shell(folder, f"{compiler} -O2 -g -c {SOURCE} && {compiler} -O2 -g inlines.o -o {program}")
    shutil.copy(program, plain)
    shutil.copy(program, f"{program}2")
    shell(folder, then.format(program))
    return program, plain


def line_of(text):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def chain_share(run):
    return run.samples.where(lambda s: s.names[:4] == CHAIN).total / run.samples.total


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return symbolizers.build_driver(PROGRAM, tmp_path_factory.mktemp("driver"))


def same_function(ours, theirs):
    """We qualify a C++ name that has no mangled form, and prefer a C name to its assembler one."""
    return ours == theirs or ours.endswith(f"::{theirs}") or theirs == f"__GI_{ours}"


def agree(ours, theirs):
    """The outermost name is left out: it is a symbol, and each tool has its pick of the aliases."""
    if not theirs[-1].symbol and len(theirs) == 1 and not ours:
        return True  # padding between functions, to which llvm-symbolizer gives the line before
    if not any(call.line for call in theirs):
        return not any(call.line for call in ours)

    def places(chain):
        return [(Path(call.file).name, *call[2:]) for call in chain]

    inlined = zip(ours[:-1], theirs[:-1], strict=False)
    return places(ours) == places(theirs) and all(same_function(a[0], b[0]) for a, b in inlined)


@pytest.mark.parametrize("kind", symbolizers.LARGE_FILES)
def test_inline_chains_equal_llvm_symbolizers(driver, tool, tmp_path, kind):
    tool("llvm-symbolizer")
    binary = symbolizers.large_file(kind, tmp_path) or pytest.skip(f"no {kind} file has DWARF")
    addresses, offsets = random_places(binary, 10_000)
    ours, theirs = our_chains(driver, binary, offsets), llvm_chains(binary, addresses)

    rows = zip(addresses.split(), ours, theirs, strict=True)
    differing = [row for row in rows if not agree(*row[1:])]
    print(f"{kind}: {len(differing)} differ", *differing[:6], sep="\n")
    assert sum(len(chain) > 1 for chain in ours) > 1000
    assert len(differing) <= 10


@pytest.mark.parametrize("variant", BUILDS)
def test_every_form_of_dwarf_gives_the_inlined_calls(cbpfprof, driver, tool, tmp_path, variant):
    for name in ("llvm-symbolizer", "llvm-dwp", "dwz"):
        tool(name)
    program, plain = build(tmp_path, *BUILDS[variant])
    addresses, offsets = random_places(program, 30_000)
    ours = our_chains(driver, program, offsets)

    hot = {tuple(c[1:3] for c in chain) for chain in ours if chain and "turn" in chain[0].symbol}
    lines = [line_of(text) for text in ("hot line", "calls turn", "calls grind")]
    assert tuple((str(SOURCE), line) for line in lines) in hot
    assert {c[-1].start_line for c in ours if c and "work" in c[-1].symbol} == {
        line_of("void work")
    }
    if "discarded" in variant:  # llvm-symbolizer believes what is left of `unused`
        unused = range(line_of("void unused"), line_of("void work"))
        assert not [
            c for chain in ours for c in chain if c.file == str(SOURCE) and c.line in unused
        ]
    else:
        if "split-dwarf" in BUILDS[variant][0]:  # llvm-symbolizer 14 misplaces clang's split units
            (tmp_path / "whole").mkdir()
            plain, _ = build(tmp_path / "whole", BUILDS[variant][0].replace("-gsplit-dwarf", ""))
        theirs = llvm_chains(plain, addresses)
        assert [pair for pair in zip(ours, theirs, strict=True) if not agree(*pair)] == []
    assert chain_share(cbpfprof.record("--", program)) > 0.5


SEPARATE = "objcopy --only-keep-debug {0} {0}.debug && strip {0}"
LINK = f"{SEPARATE} && objcopy --add-gnu-debuglink={{0}}.debug {{0}}"


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debuglink_is_followed_unless_its_file_is_stale(cbpfprof, tmp_path, build_id):
    program, _ = build(tmp_path, f"g++ -Wl,--build-id={build_id}", LINK)
    assert chain_share(cbpfprof.record("--", program)) > 0.5

    (tmp_path / "other").mkdir()
    other, _ = build(tmp_path / "other", f"g++ -Dmill=stale -Wl,--build-id={build_id}", LINK)
    shutil.copy(f"{other}.debug", f"{program}.debug")
    run = cbpfprof.record("--", program)

    assert run.samples.where(lambda s: s.names[0].startswith("inlines+0x")).total > 50
    assert "inlines.debug" in run.stderr


def test_a_debug_file_is_found_by_its_build_id(cbpfprof, tmp_path):
    program, _ = build(tmp_path, then=SEPARATE)
    filed = debug_path(tmp_path / "debug", program)
    filed.parent.mkdir(parents=True)
    shutil.move(f"{program}.debug", filed)

    assert chain_share(cbpfprof.record("--debug-dir", tmp_path / "debug", "--", program)) > 0.5


def test_gnu_debugdata_names_a_stripped_program(cbpfprof, tmp_path):
    pack = "strip -g {0}.debug && xz {0}.debug"
    add = "objcopy --add-section .gnu_debugdata={0}.debug.xz {0}"
    program, _ = build(tmp_path, then=f"{SEPARATE} && {pack} && {add}")

    assert cbpfprof.record("--", program).samples.under("work", "main").total > 50


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "bfd -Wl,-z,noseparate-code"])
@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_debug_file_alone_names_its_binarys_offsets(driver, tmp_path, linker, kind):
    program, plain = build(tmp_path, f"g++ {kind} -fuse-ld={linker}", SEPARATE)
    _, offsets = random_places(plain, 30_000)

    def described(path):
        return [chain for chain in our_chains(driver, path, offsets) if chain and chain[0].line]

    assert described(Path(f"{program}.debug")) == described(plain) != []


def test_a_split_unit_of_another_build_is_refused(cbpfprof, tmp_path):
    program, _ = build(tmp_path, "g++ -gsplit-dwarf")
    shell(tmp_path, f"g++ -O2 -g -gsplit-dwarf -Dmill=stale -c {SOURCE}")

    assert cbpfprof.record("--", program).samples.where(lambda s: s.names[0] == "work").total > 50


@pytest.mark.parametrize("then", ["", ZLIB], ids=["plain", "compressed"])
def test_damaged_dwarf_leaves_the_symbols(driver, tmp_path, then):
    program, _ = build(tmp_path, then=then)
    _, offsets = random_places(program, 2000)
    symbols = [chain and chain[-1].symbol for chain in our_chains(driver, program, offsets)]
    table = output_of("readelf", "-SW", program)
    original, rng = program.read_bytes(), random.Random(1)

    for start, size in re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", table) * 8:
        image = bytearray(original)
        for _ in range(6):
            image[int(start, 16) + rng.randrange(int(size, 16))] = rng.randrange(256)
        program.write_bytes(image)
        pairs = zip(symbols, our_chains(driver, program, offsets), strict=True)
        assert all(chain[-1].symbol == symbol for symbol, chain in pairs if symbol)


def test_libc_keeps_its_public_names(driver, tmp_path):
    libc = symbolizers.large_file("libc", tmp_path) or pytest.skip("libc has no debug file")
    chains = our_chains(driver, libc, random_places(libc, 100_000)[1])

    assert {"malloc", "free", "read", "_int_malloc"} <= {c[-1].symbol for c in chains if c}


def test_pprof_lists_the_source_and_disassembles(cbpfprof, tool, tmp_path):
    program, _ = build(tmp_path)
    run = cbpfprof.record("--", program)

    listing = output_of(tool("go"), "tool", "pprof", "-list", "turn", run.path)
    assert re.search(rf"\dms +[\d.]+ms +{line_of('hot line')}: .*hot line", listing), listing
    assembly = output_of("go", "tool", "pprof", "-disasm", "work", program, run.path)
    assert re.search(r"\dms +[\d.]+ms +[0-9a-f]+: \w+", assembly), assembly
