"""--llvm-prof, against llvm-profdata and clang."""

import re
import subprocess

from harness.made_profile import Frame, Line, write_profile
from harness.workloads import SOURCES

SOURCE = SOURCES / "hot_lines.c"


def output_of(*command: object) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "warning" not in result.stderr
    return result.stdout + result.stderr


def offset(word: str, function: str) -> int:
    lines = SOURCE.read_text().splitlines()
    first, marked = (
        next(i for i, line in enumerate(lines) if text in line) for text in (f" {function}(", word)
    )
    return marked - first


def test_llvm_prof_of_a_recording_guides_clang(cbpfprof, tool, tmp_path):
    clang = [tool("clang"), "-O2", "-gline-tables-only", "-fdebug-info-for-profiling", SOURCE]
    output_of(*clang, "-o", tmp_path / "program")
    path = tmp_path / "a.llvm-prof"
    recording = cbpfprof.record("--llvm-prof", path, "--", tmp_path / "program")

    shown = output_of(tool("llvm-profdata"), "show", "--sample", "--function=work", path)
    hot, inlined = offset("HOT", "work"), offset("INLINED", "mix")
    found = re.search(rf"{hot}: inlined callee: mix: .*\n.*\n +{inlined}: (\d+)", shown)
    assert found and int(found[1]) > recording.samples.total / 50, shown
    assert re.search(rf"{offset('POINTER', 'work')}: \d+, calls: helper:\d+", shown)
    assert f" {offset('COLD', 'work')}: " not in shown

    use = [f"-fprofile-sample-use={path}", "-Rpass-analysis=sample-profile"]
    compiled = output_of(*clang, *use, "-S", "-emit-llvm", "-o", "-")
    assert f"Applied {found[1]} samples from profile (offset: {inlined})" in compiled
    assert "branch_weights" in compiled

    converted = cbpfprof.run("convert", recording.path, "--llvm-prof", "-").stdout
    assert sorted(converted.splitlines()) == sorted(path.read_text().splitlines())


def test_llvm_prof_discriminators_are_those_that_clang_looks_up(cbpfprof, tool, tmp_path):
    source, path = tmp_path / "a.c", tmp_path / "a.llvm-prof"
    source.write_text(
        "volatile long n;\nint main(void)\n{\n"
        "    for (long i = 1; i < 30000000; i++) if (n != -1) n = (n + 9999999999) / i;\n}\n"
    )
    clang = [tool("clang"), "-O1", "-g", "-fdebug-info-for-profiling", source, "-o", tmp_path / "a"]
    output_of(*clang)
    saved = cbpfprof.record("--", tmp_path / "a").path
    assert cbpfprof.run("convert", saved, "-o", path).returncode == 0
    body = re.search(r"^main:.*\n((?: .*\n)+)", path.read_text(), re.MULTILINE)[1]
    count, place = max((int(n), place) for place, n in re.findall(r" (2\.\d+): (\d+)", body))
    remarks = output_of(*clang, f"-fprofile-sample-use={path}", "-Rpass-analysis=sample-profile")
    assert f"Applied {count} samples from profile (offset: {place})" in remarks


def test_llvm_prof_has_the_counts_that_the_format_asks_for(cbpfprof, tool, tmp_path):
    def scan(line: int, discriminator: int = 0) -> Line:
        return Line("scan", "a.cc", line, 10, "_Z4scanv.cold", discriminator)

    emit = Frame([Line("emit", "a.cc", 30, 30)], 90)
    samples = [
        (5, [Frame([scan(11)], 1)]),
        (7, [Frame([scan(11)], 2)]),
        (2, [Frame([scan(11, 0b11)], 1)]),
        (3, [Frame([scan(11, 0xC2)], 3)]),
        (4, [Frame([Line("hash", "a.h", 52, 50), scan(13, 4)], 4)]),
        (6, [emit, Frame([scan(14)], 5)]),
        (1, [Frame([Line("two\nlines", "a.h", 2, 1), scan(9)], 6)]),
    ]
    path = tmp_path / "a.llvm-prof"
    result = cbpfprof.run("convert", write_profile(tmp_path / "a.pb", samples), "-o", path)
    assert result.returncode == 0, result.stderr
    assert path.read_text() == (
        "_Z4scanv:23:0\n 1: 7\n 1.33: 3\n 3.2: hash:4\n  2: 4\n 4: 1 emit:6\n 65535: 1\n"
        "emit:6:6\n 0: 6\n"
    )
    assert "_Z4scanv: 23" in output_of(tool("llvm-profdata"), "show", "--sample", path)


def test_llvm_prof_needs_lines(cbpfprof, tmp_path):
    path = write_profile(tmp_path / "a.pb", [(1, [Frame([Line("main")], 1)])])
    result = cbpfprof.run("convert", path, "--llvm-prof", "out")
    assert result.returncode == 1 and "build the program with -g" in result.stderr
    assert not (tmp_path / "out").exists()
