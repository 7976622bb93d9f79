"""Files for arm64 are named on any machine."""

import itertools
import re
import subprocess

import pytest

from harness.made_profile import Frame, Line, write_profile

BUILD_ID = "0123456789abcdef"
SOURCE = """
.globl sized; .type sized, %function
sized: bl first; bl second; ret
.size sized, . - sized
label: nop; .word 1; nop
"""


@pytest.mark.parametrize("flags", ["lazy", "force-bti", "pac-plt", "force-bti,-z,pac-plt"])
def test_each_instruction_has_its_name_and_no_mapping_symbols(cbpfprof, tool, tmp_path, flags):
    tool("ld.lld")
    library = tmp_path / "a.so"
    (tmp_path / "a.s").write_text(SOURCE)
    command = [tool("clang"), "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared"]
    command += [f"-Wl,--build-id=0x{BUILD_ID},-z,{flags}", tmp_path / "a.s", "-o", library]
    subprocess.run(command, check=True, capture_output=True)
    listing = subprocess.check_output(["readelf", "-SsW", library], text=True)
    assert "$x" in listing and "$d" in listing
    sections = re.findall(r" \.(?:text|plt) +PROGBITS +\w+ (\w+) (\w+)", listing)
    offsets = [int(at, 16) + i for at, size in sections for i in range(0, int(size, 16), 4)]
    frames = [Frame([Line(f"a.so+{offset:#x}")], offset) for offset in offsets]
    write_profile(tmp_path / "in.pb", [(1, frames)], library, BUILD_ID)

    result = cbpfprof.run("symbolize", "in.pb", "-o", "out.pb.gz")

    assert result.returncode == 0, result.stderr
    folded = cbpfprof.run("convert", "out.pb.gz", "--folded", "-").stdout
    names = ["" if name.startswith("a.so+") else name for name in folded.split()[0].split(";")]
    runs = [(name, len(list(run))) for name, run in itertools.groupby(reversed(names))]
    stub = 6 if "pac-plt" in flags or "bti" in flags else 4
    assert runs == [("sized", 3), ("label", 3), ("", 8), ("first@plt", stub), ("second@plt", stub)]
