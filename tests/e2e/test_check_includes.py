"""scripts/check-includes refuses each kind of include that points the wrong way."""

import shutil
import subprocess

import pytest

from harness.workloads import ROOT

SOUND_TREE = {
    "bpf/abi/types.h": [],
    "bpf/runtime/walker.h": ["abi/types.h"],
    "bpf/sampler/state.h": ["bpf/bpf_helpers.h", "kernel_types.h", "runtime/walker.h"],
    "userspace/base/error.h": [],
    "userspace/base/file.h": ["base/error.h"],
    "userspace/base/text.h": ["base/error.h", "base/file.h"],
    "userspace/capture/ring.c": ["bpf/libbpf.h", "sampler.skel.h", "capture/ring.h"],
    "userspace/capture/ring.h": ["base/error.h"],
    "userspace/elf/plt.h": [],
    "userspace/net/http.h": [],
    "userspace/session/session.c": ["capture/ring.h"],
    "userspace/unwind/replay.h": ["runtime/walker.h"],
}


@pytest.fixture
def tree(tmp_path):
    for name, headers in SOUND_TREE.items():
        add_includes(tmp_path / name, headers)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    return tmp_path


def add_includes(path, headers):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for name in headers:
            file.write(
                f"#include <{name}>\n" if name.startswith("bpf/") else f'#include "{name}"\n'
            )


def check(tree):
    script = ROOT / "scripts/check-includes"
    result = subprocess.run([script], cwd=tree, capture_output=True, text=True, check=False)
    return result.returncode, (result.stdout + result.stderr).splitlines()


def test_includes_that_point_down_pass(tree):
    assert check(tree) == (0, [])


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("userspace/elf/plt.h", "capture/ring.h", "elf/ may not include capture/"),
        ("userspace/elf/plt.h", "net/http.h", "elf/ may not include net/"),
        ("userspace/elf/plt.h", "../net/http.h", "from the top"),
        ("userspace/base/text.h", "file.h", "from the top"),
        ("userspace/misc/utils.c", "stdio.h", "misc/ is not in the list of layers"),
        ("userspace/abi/types.h", "stdio.h", "has the same name"),
        (
            "userspace/base/error.h",
            "base/file.h",
            "cycle: userspace/base/error.h -> userspace/base/file.h -> userspace/base/error.h",
        ),
        ("bpf/abi/types.h", "runtime/walker.h", "cycle: bpf/abi/types.h -> bpf/runtime/walker.h"),
        ("bpf/sampler/state.h", "base/error.h", "bpf/ may not include userspace/"),
        ("bpf/runtime/window.h", "sampler/state.h", "sampler/state.h is only for BPF"),
        ("userspace/capture/ring.c", "sampler/state.h", "sampler/state.h is only for BPF"),
        ("userspace/capture/ring.c", "kernel_types.h", "kernel_types.h is only for BPF"),
        ("userspace/capture/ring.c", "bpf/bpf_helpers.h", "bpf_helpers.h is only for BPF"),
        ("userspace/session/session.c", "bpf/libbpf.h", "see libbpf"),
        ("userspace/session/session.c", "sampler.skel.h", "see libbpf"),
        ("userspace/capture/ring.h", "bpf/libbpf.h", "see libbpf"),
    ],
)
def test_a_wrong_include_is_refused(tree, file, header, complaint):
    add_includes(tree / file, [header])

    status, lines = check(tree)

    assert status == 1
    assert any(complaint in line for line in lines), lines
    assert any(line.startswith(file) for line in lines), lines


def test_a_table_of_layers_that_lacks_one_is_refused(tree):
    page = tree / "docs/architecture.md"
    page.write_text(page.read_text().replace("| `store/` |", "| store |"))

    status, lines = check(tree)

    assert status == 1
    assert "the table of layers differs" in lines[0]
