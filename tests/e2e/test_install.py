"""make install gives a program that needs nothing from the checkout."""

import os
import subprocess

from harness.profiler import PROGRAM, Profiler
from harness.workloads import ROOT


def make(goal, stage):
    """Installs the program under test as it is, without building it again."""
    build = [f"BUILD={PROGRAM.parent}", f"--old-file={PROGRAM}"]
    command = ["make", "-C", ROOT, *build, goal, "PREFIX=/opt/tools", f"DESTDIR={stage}"]
    subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_install_honours_prefix_and_destdir_and_uninstall_undoes_it(tmp_path):
    stage = tmp_path / "staging area"

    make("install", stage)
    assert "opt/tools/bin/cbpfprof" in files_in(stage)
    assert all(name.startswith("opt/tools/") for name in files_in(stage))

    make("uninstall", stage)
    assert files_in(stage) == set()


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
