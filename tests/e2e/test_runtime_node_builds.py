"""V8 is known by its symbols: in a Node of any name, and nowhere that it could be misread."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from harness.located import LocatedProfile
from harness.node_chain import CALLERS, SCRIPTS, in_script, is_in_chain, is_running, wait_for_cpu
from harness.pprof import Samples
from harness.processes import wait_until

PT_LOAD, PT_NOTE, PT_GNU_RELRO = 1, 4, 0x6474E552
SEGMENT = struct.Struct("<IIQQQQQQ")
FUSE = b"NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2:"
PAGE = 0x10000
SECTION = struct.Struct("<IIQQQQIIQQ")
SHT_SYMTAB, SYMBOL_BYTES = 2, 24


def record_running(cbpfprof, service) -> Samples:
    """A file with an unusual name gives no hint to load the walker before the process starts."""
    wait_until(lambda: Path(f"/proc/{service.pid}/comm").read_text() == "chain\n")
    with cbpfprof.recording("-p", service.pid) as run:
        wait_for_cpu(service.pid, 0.3)
    os.remove(service.args[0])
    return LocatedProfile(run.path).samples.where(is_running)


def test_a_renamed_node_has_its_frames(cbpfprof, spawn, tool, tmp_path):
    program = shutil.copy(tool("node"), tmp_path / "checkout-service")
    samples = record_running(cbpfprof, spawn(program, SCRIPTS / "chain.js", 60))
    assert samples.where(is_in_chain).total > 0.5 * samples.total > 50


def test_a_node_that_is_slow_to_inspect_has_frames_from_its_start(cbpfprof, tool, tmp_path):
    """Millions of empty symbols make the search for V8 outlast the reading of the unwind tables."""
    program = Path(shutil.copy(tool("node"), tmp_path / "node"))
    contents = program.read_bytes()
    (table,), (count,) = (
        struct.unpack_from("<Q", contents, 40),
        struct.unpack_from("<H", contents, 60),
    )
    places = range(table, table + count * SECTION.size, SECTION.size)
    found = [at for at in places if SECTION.unpack_from(contents, at)[1] == SHT_SYMTAB]
    if not found or FUSE not in contents:
        pytest.skip("this Node is stripped, or has V8 in a library")
    section = list(SECTION.unpack_from(contents, found[0]))
    offset, size = section[4:6]
    section[4:6] = (len(contents) // PAGE + 1) * PAGE, size + 4_000_000 * SYMBOL_BYTES
    with program.open("r+b") as file:
        os.pwrite(file.fileno(), SECTION.pack(*section), found[0])
        os.pwrite(file.fileno(), contents[offset : offset + size], section[4])
        file.truncate(section[4] + section[5])
    run = cbpfprof.record("--", program, SCRIPTS / "chain.js", 1)
    program.unlink()
    samples = LocatedProfile(run.path).samples.where(is_running)
    named = samples.where(lambda s: in_script(s, "chain.js"))
    assert named.total > 0.97 * samples.total > 100


def inject(node: bytes, blob: bytes) -> bytes:
    """Node finds its application in a note. That gets two segments that the program can spare."""
    name = b"NODE_SEA_BLOB\0"
    note = struct.pack("<III16s", len(name), len(blob), 0, name) + blob + bytes(-len(blob) % 4)
    contents = bytearray(node.replace(FUSE + b"0", FUSE + b"1") + bytes(-len(node) % PAGE))
    (table,), (count,) = struct.unpack_from("<Q", node, 32), struct.unpack_from("<H", node, 56)
    segments = [SEGMENT.unpack_from(node, table + i * SEGMENT.size) for i in range(count)]
    address = (max(segment[3] + segment[6] for segment in segments) // PAGE + 1) * PAGE
    place = (4, len(contents), address, address, len(note), len(note))
    kinds = [segment[0] for segment in segments]
    for old, new, alignment in [(PT_GNU_RELRO, PT_LOAD, PAGE), (PT_NOTE, PT_NOTE, 4)]:
        SEGMENT.pack_into(contents, table + kinds.index(old) * SEGMENT.size, new, *place, alignment)
    return bytes(contents + note)


def test_a_single_executable_application_has_its_frames(cbpfprof, spawn, tool, tmp_path):
    node = Path(tool("node")).read_bytes()
    if FUSE not in node or b"--experimental-sea-config" not in node:
        pytest.skip("this Node makes no single executables")
    shutil.copy(SCRIPTS / "chain.js", tmp_path)
    (tmp_path / "sea.json").write_text('{"main": "chain.js", "output": "blob"}')
    subprocess.run(["node", "--experimental-sea-config", "sea.json"], cwd=tmp_path, check=True)
    program = tmp_path / "shop"
    program.write_bytes(inject(node, (tmp_path / "blob").read_bytes()))
    program.chmod(0o755)
    samples = record_running(cbpfprof, spawn(program, 60))
    named = {(name, "chain.js", line) for name, line in CALLERS if not name.startswith("(")}
    chain = samples.where(lambda s: named <= {(f.name, f.file, f.line) for f in s.frames})
    assert chain.total > 0.5 * samples.total > 50, samples


def test_a_v8_that_does_not_describe_itself_is_refused(cbpfprof, workload):
    run = cbpfprof.record("--", workload("other_v8"), 500)
    assert run.stderr.count("V8 12.4.254 in") == 1, run.stderr
    assert "it was built without the v8dbg_ symbols" in run.stderr
    assert run.stats["runtime_frames"] == 0 < run.samples.under("main").total
