"""`annotate`, on a recording and on profiles whose counts are known."""

import os
import re
import shutil
import subprocess

import pytest

from harness.made_profile import Frame, Line, write_profile
from harness.workloads import SOURCES

BUILD_ID = "0123456789abcdef"


def row(output: str, pattern: str) -> tuple[float, float, bool]:
    """The self share, the calls' share and the mark of the first row that matches."""
    line = next(line for line in output.splitlines() if re.search(pattern, line[17:]))
    return float(line[1:9].strip(" %") or 0), float(line[9:17].strip(" %") or 0), line[0] == ">"


def annotate(cbpfprof, *arguments, status=0, **options):
    result = cbpfprof.run("annotate", *arguments, **options)
    assert result.returncode == status, result.stderr
    return result


def test_annotate_finds_the_hot_lines_of_a_recording(cbpfprof, workload, tmp_path):
    program = shutil.copy(workload("hot_lines", "-g"), tmp_path)
    path = cbpfprof.record("--", program).path
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    output = annotate(cbpfprof, "work", path, "--all", prefix=unprivileged).stdout
    source, code = output.split("Code: work")
    assert row(source, "HOT")[0] > 10 and row(source, "HOT")[2]
    assert row(source, "COLD") == (0, 0, False)
    assert row(source, "DIRECT")[1] > 5
    assert max(row(line, "")[1] for line in code.splitlines() if "<helper>" in line) > 5
    assert row(code, "call .*-> helper")[1] > 5
    assert "(inlined mix)" in code and re.search(r"j\w+ +0x\w+  <work\+0x", code)
    for part in source, code:
        shares = re.findall(r"([\d.]+)%", "".join(line[:17] for line in part.splitlines()[2:]))
        assert sum(map(float, shares)) == pytest.approx(100, abs=0.5)
    assert "Code, inlined into work" in annotate(cbpfprof, "mix", path).stdout
    assert "<strtol@plt>" in annotate(cbpfprof, "main", path, "--all").stdout

    shutil.copy(workload("hot_lines", "-g", "-O1"), program)
    for flags in [], ["--binary", program]:
        refused = annotate(cbpfprof, "work", path, *flags, status=1)
        assert "is another build" in refused.stderr and not refused.stdout
    assert "HOT" in annotate(cbpfprof, "work", path, "--no-asm").stdout
    moved = annotate(cbpfprof, "work", path, "--all", "--binary", workload("hot_lines", "-g"))
    assert moved.stdout == output

    os.remove(program)
    gone = annotate(cbpfprof, "work", path)
    assert "HOT" in gone.stdout and "found no binary" in gone.stderr


def test_annotate_bounds_stripped_code_by_its_call_frames(cbpfprof, workload):
    recording = cbpfprof.record("--", workload("hot_lines", "-s"), 100)
    leaves = [line.rsplit(" ", 1)[0].split(";")[-1] for line in recording.folded]
    name = next(leaf for leaf in leaves if leaf.startswith("hot_lines+0x"))
    output = annotate(cbpfprof, name, recording.path, "--all").stdout
    assert f"Code: {name}" in output and " ret" in output and "[unknown]" not in output


@pytest.fixture
def arm64_profile(tool, tmp_path):
    (tmp_path / "a.s").write_text(
        ".globl f\n.type f,%function\nf: sub x0, x0, 1\ncbnz x0, f\nbl g\n.inst 0xffffffff\nret\n"
        ".size f, .-f\n.type g,%function\ng: ret\n.size g, .-g\n"
    )
    tool("ld.lld")
    command = [tool("clang"), "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-static"]
    command += [f"-Wl,-e,f,--build-id=0x{BUILD_ID}", "a.s", "-o", "a"]
    subprocess.run(command, cwd=tmp_path, check=True)
    start = (tmp_path / "a").read_bytes().index(bytes.fromhex("000400d1"))
    samples = [(3, [Frame([Line("f")], start + 4)])]
    samples += [(1, [Frame([Line("g")], start + 20), Frame([Line("f")], start + 11)])]
    return write_profile(tmp_path / "a.pb", samples, tmp_path / "a", BUILD_ID)


def test_annotate_reads_arm64_code(cbpfprof, arm64_profile):
    output = annotate(cbpfprof, "f", arm64_profile).stdout
    assert row(output, r"cbnz .*<f\+0x0>") == (75, 0, True)
    assert row(output, r"bl .*<g>") == (0, 25, True)
    assert re.search(r"\(unknown\)\n.*ret\n$", output)


NEW_INSTRUCTIONS = [
    "vpdpbusd 0x11223344(%rax,%rbx,4), %zmm1, %zmm2",
    "vaddph 0x50505050(%rip), %zmm1, %zmm2{%k1}",
    "vcmpph $0x55, 0x40(%rsp), %zmm1, %k1",
    "vpshldq $0x58, %zmm1, %zmm2, %zmm3",
    "{vex} vpdpwssd (%r13), %ymm1, %ymm2",
    "tdpbssd %tmm1, %tmm2, %tmm3",
    "gf2p8affineqb $0x5d, 0x5b(%r8), %xmm1",
    "movdir64b 0x5a5a5a5a(,%rcx,8), %rax",
    "serialize",
    "kmovd %k1, %eax",
]


def test_annotate_stays_in_step_after_instructions_that_capstone_lacks(cbpfprof, tool, tmp_path):
    known = "\nimul %rsi, %rdi\n"
    body = known + known.join(NEW_INSTRUCTIONS) + "\nbad: .byte 6, 0xb8\npush %rbx\nhot: ret\n"
    (tmp_path / "a.s").write_text(f".globl f\n.type f,@function\nf:{body}.size f, .-f\n")
    command = [tool("cc"), "-nostdlib", "-shared", f"-Wl,--build-id=0x{BUILD_ID}", "a.s", "-o", "a"]
    subprocess.run(command, cwd=tmp_path, check=True)
    truth = subprocess.check_output([tool("objdump"), "-dw", tmp_path / "a"], text=True)
    bad, hot = (int(re.findall(rf"(\w+) <{name}>:", truth)[0], 16) for name in ("bad", "hot"))
    starts = {int(address, 16) for address in re.findall(r"^ +(\w+):\t", truth, re.M)}
    path = write_profile(
        tmp_path / "a.pb", [(1, [Frame([Line("f")], hot)])], tmp_path / "a", BUILD_ID
    )

    output = annotate(cbpfprof, "f", path, "--all").stdout

    listed = [int(address, 16) for address in re.findall(r" ([0-9a-f]+):  ", output)]
    assert listed == [*sorted(start for start in starts if start <= bad), hot]
    assert output.count("imul") == len(NEW_INSTRUCTIONS) and "3 bytes are not decoded" in output


def test_annotate_marks_source_that_is_newer_than_the_code(cbpfprof, tool, tmp_path):
    for name in ("hot_lines.c", "workload.h"):
        shutil.copy(SOURCES / name, tmp_path)
    command = [tool("cc"), "-O2", "-g", "-D_GNU_SOURCE", "hot_lines.c", "-o", "hot_lines"]
    subprocess.run(command, cwd=tmp_path, check=True)
    path = cbpfprof.record("--", tmp_path / "hot_lines", 100).path
    assert "is newer" not in annotate(cbpfprof, "work", path, "--no-asm").stdout

    source = tmp_path / "hot_lines.c"
    source.write_text("\n" + source.read_text())

    assert "is newer than the code" in annotate(cbpfprof, "work", path, "--no-asm").stdout


def test_annotate_shows_source_without_capstone(cbpfprof, arm64_profile, tmp_path):
    for version in 4, 5:
        (tmp_path / f"libcapstone.so.{version}").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    result = annotate(cbpfprof, "f", arm64_profile, env=environment)
    assert "install Capstone" in result.stderr
    assert "Source:" in result.stdout and "Code:" not in result.stdout


def test_annotate_counts_recursion_once_and_keeps_source_text(cbpfprof, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_bytes(b"\xef\xbb\xbfdef f():\r\n\tx\x1b[2J\r\n\tf()\r\n")
    leaf, call = (Frame([Line("f", "/build/src/a.py", line, 1)]) for line in (2, 3))
    samples = [(6, [leaf, call, call]), (2, [call]), (2, [Frame([Line("g")])])]
    path = write_profile(tmp_path / "a.pb", samples)
    output = annotate(cbpfprof, "f", path, "--source-dir", tmp_path).stdout
    assert "8 of 10 (80.00%)" in output and "1  def f():\n" in output
    assert row(output, r"2      x\?\[2J$") == (75, 0, True)
    assert row(output, r"3      f\(\)$") == (25, 75, True)


@pytest.mark.parametrize("name", ["fifo", "/dev/zero", "/proc/self/status", "huge", "\x1b[2J"])
def test_annotate_reads_only_ordinary_small_files(cbpfprof, tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "huge").write_bytes(b"Name\n" * 2_000_000)
    samples = [(1, [Frame([Line("f", name, 1)], 64)])]
    path = write_profile(tmp_path / "a.pb", samples, tmp_path / name, BUILD_ID)
    result = annotate(cbpfprof, "f", path)
    assert row(result.stdout, r" 1$") == (100, 0, True)
    assert "\x1b" not in result.stdout + result.stderr


def test_annotate_helps_to_name_one_function(cbpfprof, tmp_path):
    lines = [Line("io::scan", "a.cc", 11, 10, "_ZN2io4scanEi")]
    lines += [Line("io::scan", "a.cc", 12, 10, "_ZN2io4scanEi.isra.0")]
    lines += [Line("io::scan", "a.cc", 21, 20, "_ZN2io4scanEd")]
    path = write_profile(tmp_path / "a.pb", [(1, [Frame([line])]) for line in lines])
    candidates = annotate(cbpfprof, "io::scan", path, status=1).stderr
    assert re.search(r"--pick 1 .*scanEi.*\n.*--pick 2 .*scanEd.*\n.*2 functions", candidates)
    assert "2 of 3" in annotate(cbpfprof, "_ZN2io4scanEi", path).stdout
    assert "1 of 3" in annotate(cbpfprof, "io::scan", path, "--pick", 2).stdout
    annotate(cbpfprof, "io::scan", path, "--pick", 3, status=1)
    assert "1 of 3" in annotate(cbpfprof, "scan", path, "--pick", 2).stdout
    for name in "Scan", "io::scna":
        assert "nearest: 'io::scan'" in annotate(cbpfprof, name, path, status=1).stderr
    annotate(cbpfprof, status=2)
