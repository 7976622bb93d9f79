"""A stripped program gets its names from a debug file, wherever that is, and from no other."""

import os
import re
import shutil
import socket
import subprocess
import time

import pytest

from harness.pprof import Profile

pytestmark = pytest.mark.usefixtures("privileged")


class Stripped:
    def __init__(self, original, folder):
        self.path, self.debug = folder / "bin/spin", folder / "kept/spin.debug"
        self.path.parent.mkdir(parents=True)
        self.debug.parent.mkdir()
        subprocess.run(["objcopy", "--only-keep-debug", original, self.debug], check=True)
        link = f"--add-gnu-debuglink={self.debug}"
        subprocess.run(["objcopy", "--strip-all", link, original, self.path], check=True)
        notes = subprocess.check_output(["readelf", "-n", original], text=True)
        build_id = re.findall(r"Build ID: (\w+)", notes)[0]
        self.by_id = f".build-id/{build_id[:2]}/{build_id[2:]}.debug"

    def put_debug_file(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.debug, path)


@pytest.fixture
def program(workload, tmp_path):
    return Stripped(workload("spin", "-g"), tmp_path)


@pytest.fixture
def use_server(monkeypatch, tmp_path):
    def use(port):
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache/client"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    return use


def is_named(run):
    assert run.samples.total > 50
    return run.samples.under("hot", "main").total > 50


@pytest.mark.parametrize(
    "place", ["bin/spin.debug", "bin/.debug/spin.debug", "given/spin.debug", "given/{by_id}"]
)
def test_a_debug_file_is_found(cbpfprof, program, tmp_path, place):
    (tmp_path / "given").mkdir()
    program.put_debug_file(tmp_path / place.format(by_id=program.by_id))

    assert is_named(cbpfprof.record("--debug-dir", "given", "--", program.path, 150))


def test_a_stale_debug_file_is_refused_with_one_warning(cbpfprof, program, workload, tmp_path):
    stale = tmp_path / "bin/spin.debug"
    Stripped(workload("spin", "-g", "-DHOT=old"), tmp_path / "old").put_debug_file(stale)
    run = cbpfprof.record("--", program.path, 150)

    assert not is_named(run)
    assert run.samples.under("old").total == 0
    assert run.stderr.count(f"ignoring {stale}") == 1


def test_a_fifo_in_a_debug_files_place_is_passed_over(cbpfprof, program, tmp_path):
    os.mkfifo(tmp_path / "bin/spin.debug")
    program.put_debug_file(tmp_path / "bin/.debug/spin.debug")

    assert is_named(cbpfprof.record("--", program.path, 150))


@pytest.mark.parametrize("place", ["bin/spin.debug", "usr/lib/debug/{by_id}", "link out"])
def test_a_container_is_searched_inside_its_own_root(cbpfprof, workload, tmp_path, place):
    root = tmp_path / "root"
    program = Stripped(workload("spin", "-g", "-static"), root)
    if place == "link out":
        (root / "bin/spin.debug").symlink_to(program.debug)
    else:
        program.put_debug_file(root / place.format(by_id=program.by_id))
    enter = 'mount --bind "$0" "$0" && cd "$0" && pivot_root . kept && exec /bin/spin 300'
    run = cbpfprof.record("--", "unshare", "-m", "sh", "-c", enter, root)

    assert is_named(run) == (place != "link out")


def test_debuginfod_gives_names(cbpfprof, program, tool, use_server):
    port = 8002
    # debuginfod listens on every address, so it gets a network of its own.
    script = """ip link set lo up
        DEBUGINFOD_URLS= debuginfod -d :memory: -p "$0" -F kept 2>/dev/null >&2 &
        for _ in $(seq 200); do
            rm -rf probe
            DEBUGINFOD_CACHE_PATH=probe debuginfod-find debuginfo bin/spin >&2 && break
            sleep 0.1
        done
        "$@"; status=$?; kill -9 $!; exit $status"""
    tool("debuginfod")
    tool("ip")
    use_server(port)
    prefix = ["unshare", "-n", "sh", "-c", script, port]
    run = cbpfprof.record("--", program.path, 150, prefix=prefix)

    assert is_named(run)


def test_a_silent_server_costs_one_wait_and_one_warning(cbpfprof, program, workload, use_server):
    with socket.create_server(("127.0.0.1", 0)) as server:
        use_server(server.getsockname()[1])
        start = time.monotonic()
        run = cbpfprof.record("--", workload("spin"), 150, program.path, 150)

    assert time.monotonic() - start < 25  # the download itself gives up after 30 s
    assert is_named(run)
    assert run.stderr.count("debuginfod did not deliver within 10 s") == 1


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-fuse-ld=lld"])
def test_a_debug_file_alone_names_a_saved_profile(cbpfprof, workload, tmp_path, flags):
    program = Stripped(workload("spin", "-g", flags), tmp_path)
    run = cbpfprof.record("--", program.path, 150)
    program.path.unlink()
    result = cbpfprof.run("symbolize", "--debug-dir", "kept", "--pprof", "named.pb.gz", run.path)

    assert result.returncode == 0, result.stderr
    assert not is_named(run)
    assert is_named(Profile(tmp_path / "named.pb.gz"))
