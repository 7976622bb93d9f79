"""`symbolize` names a saved profile later, and the symbol flags change how names read."""

import gzip
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from collections import Counter
from types import SimpleNamespace

import pytest

from harness.pprof import Profile
from harness.processes import TIMEOUT_S
from harness.workloads import ROOT

PUBLIC = ROOT.parent / "shared/data"
PUBLIC_FILES = sorted(p for p in PUBLIC.glob("*") if p.name.endswith((".pb.gz", ".pprof", ".prof")))


@pytest.fixture(autouse=True)
def no_server(monkeypatch, tmp_path):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))


@pytest.fixture
def record_stripped(cbpfprof, workload, tmp_path):
    """Records a stripped program and removes it. Its debug file is in debug/."""

    def record(*flags, strip="--strip-all"):
        full, program = workload("spin", "-g", *flags), tmp_path / "spin"
        subprocess.run(["strip", strip, "-o", program, full], check=True)
        run = cbpfprof.record("--", program, 150)
        program.unlink()
        build_id = next(m.build_id for m in run.profile.mappings if m.path == str(program))
        debug = tmp_path / f"debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
        debug.parent.mkdir(parents=True)
        subprocess.run(["objcopy", "--only-keep-debug", full, debug], check=True)
        return SimpleNamespace(run=run, full=full, program=program, build_id=build_id)

    return record


def by_labels(samples):
    totals = Counter()
    for sample in samples:
        totals[frozenset(sample.labels.items())] += sample.count
    return totals


def symbolize(cbpfprof, saved, *flags, **options):
    result = cbpfprof.run("symbolize", saved.run.path, "-o", "named.pb.gz", *flags, **options)
    assert result.returncode == 0, result.stderr
    samples = Profile(cbpfprof.folder / "named.pb.gz").samples
    assert by_labels(samples) == by_labels(saved.run.samples)
    return samples, result.stderr


@pytest.mark.parametrize("link", ["-pie", "-no-pie", "-fuse-ld=lld"])
def test_a_debug_folder_names_a_program_that_is_gone(cbpfprof, record_stripped, link):
    saved = record_stripped(link)
    assert saved.run.samples.under("hot").total == 0
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    samples, said = symbolize(cbpfprof, saved, "--debug-dir", "debug", prefix=powerless)
    assert samples.under("burn", "hot", "main").total > 75, said
    assert re.match(r"Named [1-9]\d* of \d+ unnamed", said)


def test_debuginfod_names_a_program_that_is_gone(cbpfprof, record_stripped, spawn, tool, tmp_path):
    saved = record_stripped()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = ["-p", port, "-d", tmp_path / "index", "-F", tmp_path / "debug"]
    server = spawn(tool("debuginfod"), *flags, stderr=subprocess.DEVNULL)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            direct.open(f"{url}/buildid/{saved.build_id}/debuginfo").close()
            break
        except OSError:
            assert server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)
    samples, said = symbolize(cbpfprof, saved, env=os.environ | {"DEBUGINFOD_URLS": url})
    assert samples.under("burn", "hot", "main").total > 75, said


@pytest.mark.parametrize("stranger", ["another build", "a FIFO"])
def test_a_stranger_at_the_path_gives_no_names(cbpfprof, record_stripped, workload, stranger):
    saved = record_stripped()
    if stranger == "a FIFO":
        os.mkfifo(saved.program)
    else:
        shutil.copy(workload("spin", "-g", "-DHOT=other"), saved.program)
    samples, said = symbolize(cbpfprof, saved)
    assert samples.where(lambda s: s.names[0].startswith("spin+0x")).total > 75
    assert f"{saved.program} (build ID {saved.build_id})" in said


def test_without_a_build_id_the_path_is_used_only_on_request(cbpfprof, record_stripped):
    saved = record_stripped("-Wl,--build-id=none")
    shutil.copy(saved.full, saved.program)
    samples, said = symbolize(cbpfprof, saved)
    assert samples.under("hot").total == 0
    assert "--trust-paths" in said
    assert symbolize(cbpfprof, saved, "--trust-paths")[0].under("hot").total > 75


def test_a_symbol_gains_inlined_calls_unless_asked_not_to(cbpfprof, record_stripped):
    saved = record_stripped(strip="--strip-debug")
    assert saved.run.samples.under("burn").total == 0
    assert symbolize(cbpfprof, saved, "--debug-dir", "debug")[0].under("burn", "hot").total > 75
    flat, _ = symbolize(cbpfprof, saved, "--debug-dir", "debug", "--no-inline")
    assert flat.under("burn").total == 0
    assert flat.under("hot").total == saved.run.samples.under("hot").total


def test_record_takes_the_flags_that_rewrite_names(cbpfprof, workload):
    run = cbpfprof.record("--no-demangle", "--keep-addr", "--", workload("templates.cc"))
    leaves = {sample.frames[0] for sample in run.samples}
    assert any(f.name == f"_ZN6shapes4GridIiE4fillEl [{f.address:#x}]" for f in leaves)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>\n", "does not start like a profile"),
        (gzip.compress(b"\x32\x00" * 99)[:-9], "cut short at byte"),
        (gzip.compress(bytes(1 << 20)) * 4096, "decompression bomb"),
    ],
    ids=["empty", "foreign", "cut short", "bomb"],
)
def test_bad_input_gets_one_line_and_no_output(cbpfprof, tmp_path, content, cause):
    (tmp_path / "in").write_bytes(content)
    result = cbpfprof.run("symbolize", "in")
    assert result.returncode == 1
    assert re.fullmatch(rf"cbpfprof: in: .*{cause}.*\n", result.stderr)
    assert not (tmp_path / "cbpfprof.pb.gz").exists()


@pytest.mark.parametrize("command", ["symbolize in", "record -- true"])
def test_a_missing_debug_folder_is_refused_first(cbpfprof, command):
    name, *rest = command.split()
    result = cbpfprof.run(name, "--debug-dir", "gone", *rest)
    assert result.returncode == 1
    assert result.stderr == "cbpfprof: --debug-dir gone: No such file or directory\n"


@pytest.mark.parametrize("path", PUBLIC_FILES, ids=lambda path: path.name)
def test_pprof_sees_the_same_in_a_public_file_and_in_our_copy(cbpfprof, tool, tmp_path, path):
    def view(file, report):
        command = [tool("go"), "tool", "pprof", "-symbolize=none", *report.split(), file]
        result = subprocess.run(command, capture_output=True, text=True)
        # We never put the kernel first, where pprof looks for the main program.
        heading = ("File: ", "Build ID: ") if path.name == "parca-no-python.pb.gz" else ()
        lines = [line for line in result.stdout.splitlines() if not line.startswith(heading)]
        return result.returncode, sorted(lines)

    with path.open("rb") as stdin:
        result = cbpfprof.run("symbolize", "-", "-o", "copy.pb.gz", stdin=stdin)
    assert result.returncode == 0, result.stderr
    for report in ["-top -addresses -nodefraction=0", "-tags"]:
        assert view(tmp_path / "copy.pb.gz", report) == view(path, report)
    assert view(path, "-top")[0] == 0


def test_hidden_kernel_addresses_leave_user_stacks_and_one_warning(cbpfprof, workload, tmp_path):
    """The profiler gets the kallsyms of kptr_restrict=2, in a mount namespace of its own."""
    (tmp_path / "kallsyms").write_text("".join(f"{0:016} T {n}\n" for n in ["_stext", "schedule"]))
    script = 'mount --bind kallsyms /proc/kallsyms && exec "$@"'
    work = 'dd if=/dev/zero of=/dev/null bs=1M count=2000 status=none; "$0" 150'
    prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    run = cbpfprof.record("--", "sh", "-c", work, workload("spin"), prefix=prefix)
    assert {f.name for s in run.samples for f in s.frames if f.in_kernel} == {"[kernel]"}
    assert run.samples.under("hot", "main").total > 75
    assert re.fullmatch(r"cbpfprof: warning: .*kernel.kptr_restrict=1.*\n", run.stderr)
