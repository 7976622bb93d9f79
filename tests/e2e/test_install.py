"""make install gives a program that needs nothing from the checkout."""

import os
import re
import subprocess

import pytest

from harness.profiler import PROGRAM, Profiler
from harness.workloads import ROOT


def make(goal, stage, *variables):
    """Installs the program under test as it is, without building it again."""
    build = [f"BUILD={PROGRAM.parent}", f"--old-file={PROGRAM}"]
    command = ["make", "-C", ROOT, *build, goal, "PREFIX=/opt/tools", f"DESTDIR={stage}"]
    subprocess.run([*command, *variables], check=True, env={"PATH": os.environ["PATH"]})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_install_honours_prefix_and_destdir_and_uninstall_undoes_it(tmp_path):
    stage = tmp_path / "staging area"

    make("install", stage)
    assert "opt/tools/bin/cbpfprof" in files_in(stage)
    assert "opt/tools/lib/cbpfprof/libcbpfprof-heap.so" in files_in(stage)
    assert all(name.startswith("opt/tools/") for name in files_in(stage))

    make("uninstall", stage)
    assert files_in(stage) == set()
    assert not (stage / "opt/tools/share/doc/cbpfprof").exists()


def test_man_and_the_shells_find_their_files_under_prefix(tmp_path):
    make("install", tmp_path)
    share = tmp_path / "opt/tools/share"

    assert files_in(share) >= {
        "bash-completion/completions/cbpfprof",
        "zsh/site-functions/_cbpfprof",
        "fish/vendor_completions.d/cbpfprof.fish",
    }
    paths = re.findall(r"^\.I (/opt/.*)", (share / "man/man1/cbpfprof.1").read_text(), re.M)
    assert "/opt/tools/etc/cbpfprof/agent.yaml" in paths
    assert "/opt/tools/share/doc/cbpfprof/README.md" in paths


def test_every_link_of_the_installed_manual_leads_to_a_file(tmp_path):
    make("install", tmp_path)
    targets = [
        page.parent / link
        for page in tmp_path.rglob("*.md")
        for link in re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)\s]*\)", page.read_text())
    ]

    assert {"python.md", "viewer.png"} <= {target.name for target in targets}
    assert [target for target in targets if not target.exists()] == []


def test_a_cross_build_names_its_generator_which_has_to_run(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        make("install", tmp_path, "GENERATOR=false")
    assert files_in(tmp_path) == set()

    make("install", tmp_path, "GENERATOR=echo")
    assert (tmp_path / "opt/tools/share/man/man1/cbpfprof.1").read_text() == "help --man\n"


def test_a_sysroot_is_not_unpacked_over_other_files(tmp_path):
    (tmp_path / "libc.so").touch()
    command = [ROOT / "scripts/sysroot", "arm64", tmp_path, "libc6"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "holds other files" in result.stderr) == (1, True)
    assert os.listdir(tmp_path) == ["libc.so"]


def test_the_installed_program_runs_without_the_checkout_or_tracefs(workload, tmp_path):
    make("install", tmp_path)
    installed = Profiler(tmp_path, tmp_path / "opt/tools/bin/cbpfprof")
    program = workload("spin")
    hidden = [PROGRAM.parent, ROOT, "/usr/include", "/sys/kernel/tracing", "/sys/kernel/debug"]
    script = "".join(
        f"[ ! -d '{path}' ] || mount -t tmpfs none '{path}' || exit; " for path in hidden
    )
    without_them = ["unshare", "--mount", "sh", "-c", script + 'exec env -i "$@"', "sh"]

    run = installed.record("--", program, 150, prefix=without_them)

    assert run.samples.under("hot", "main", "_start").total > 75
