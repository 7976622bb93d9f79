"""The numbers are true, and pprof reads them."""

import re
import socket
import subprocess
import time

import pytest

from harness.pprof import Profile
from harness.processes import TIMEOUT_S


@pytest.mark.parametrize("rate", [997, 2987])
def test_shares_and_count_match_the_cpu_time_spent(cbpfprof, workload, rate):
    run = cbpfprof.record("-F", rate, "--", workload("split"), 20)

    for name, share in {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}.items():
        assert run.samples.share(name) == pytest.approx(share, abs=0.04)
    assert run.samples.total == pytest.approx(rate * int(run.stdout) / 1e6, rel=0.05)
    assert run.samples.share("main", "_start") > 0.97, run.stats["truncated"]
    assert run.profile.period == pytest.approx(1e9 / rate, abs=1)
    assert run.stats["frequency_hz"] == rate
    assert run.stats["samples_lost"] == 0


@pytest.mark.usefixtures("privileged")
def test_files_of_successive_intervals_add_up_to_the_cpu_time(cbpfprof, workload, tmp_path):
    flags = ["-F", 997, "--interval", "1s", "--pprof", "part-%s.pb.gz"]
    result = cbpfprof.run(*flags, "--", workload("split"), 25)

    assert result.returncode == 0, result.stderr
    parts = [Profile(path).samples for path in tmp_path.glob("part-*.pb.gz")]
    assert len(parts) >= 3
    expected = 997 * int(result.stdout) / 1e6
    assert sum(part.under("main").total for part in parts) == pytest.approx(expected, rel=0.05)


def test_pprof_top_ranks_the_functions(cbpfprof, workload, tool):
    go = tool("go")
    run = cbpfprof.record("--", workload("split"), 10)

    top = subprocess.run([go, "tool", "pprof", "-top", run.path], capture_output=True, text=True)

    assert top.returncode == 0, top.stderr
    assert "Type: cpu" in top.stdout
    assert "File: split" in top.stdout
    rows = re.findall(r"^ *\S+ +([\d.]+)% .* (\S+)$", top.stdout, re.MULTILINE)
    assert [name for _, name in rows[:3]] == ["sixty", "thirty", "ten"]
    assert float(rows[0][0]) == pytest.approx(60, abs=6)


def test_pprof_flame_graph_shows_the_workload_in_a_browser(
    cbpfprof, workload, tool, spawn, tmp_path
):
    go, chromium = tool("go"), tool("chromium")
    run = cbpfprof.record("--", workload("split"), 5)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    server = spawn(go, "tool", "pprof", "-no_browser", f"-http=127.0.0.1:{port}", run.path)
    wait_for_port(port, server)

    flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update --window-size=1600,900"
    flags += " --no-proxy-server --virtual-time-budget=5000 --dump-dom"
    page = subprocess.run(
        [
            chromium,
            *flags.split(),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path / 'chromium'}",
            f"http://127.0.0.1:{port}/ui/flamegraph",
        ],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )

    # The names also come as data inside a script. Only the drawn boxes hold them as text.
    drawn = re.sub(r"<script.*?</script>", "", page.stdout, flags=re.DOTALL)
    assert {"main", "sixty", "thirty", "ten"} <= set(re.findall(r">(\w+)<", drawn)), page.stderr


def wait_for_port(port, server):
    deadline = time.monotonic() + 3 * TIMEOUT_S  # go may have to compile pprof first
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail("pprof's web server did not start")
