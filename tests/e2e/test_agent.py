"""The agent's life: intervals, settings, signals, faults and privileges."""

import contextlib
import http.client
import http.server
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.pprof import Profile, Samples
from harness.processes import wait_until

LISTEN = ["--listen", "127.0.0.1:0"]
SECRET = "s3cr3t-value"
CAPABILITIES = {"dac_override": 1, "dac_read_search": 2, "kill": 5, "setgid": 6, "setuid": 7}
CAPABILITIES |= {"ipc_lock": 14, "sys_ptrace": 19, "sys_admin": 21, "syslog": 34, "perfmon": 38}
CAPABILITIES |= {"bpf": 39, "checkpoint_restore": 40}
ONLY_WHERE_NEEDED = {"dac_override", "sys_admin"}


@pytest.fixture
def query(cbpfprof, tmp_path):
    def run(store="store", start="-1h", end="now"):
        flags = ["--store", store, "--from", start, "--to", end, "--pprof", "query.pb.gz"]
        result = cbpfprof.run("query", *flags)
        assert result.returncode == 0, result.stderr
        return Profile(tmp_path / "query.pb.gz")

    return run


@pytest.fixture
def burn(workload):
    """Returns the PID of a process that has spent `ms` in `hot`."""

    def run(ms):
        with subprocess.Popen(
            [workload("spin"), str(ms)], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as process:
            return process.pid

    return run


@pytest.fixture
def refusal(cbpfprof, tmp_path):
    """The one line with which the agent refuses a config file, or flags."""

    def run(config, *flags, **variables):
        (tmp_path / "a.yaml").write_bytes(config.encode() if isinstance(config, str) else config)
        result = cbpfprof.run("agent", "--config", "a.yaml", *flags, env=os.environ | variables)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        return result.stderr

    return run


def fetch(agent, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(agent.url + path, timeout=60) as reply:
        return reply.read()


def metric(agent, name):
    return float(re.findall(rf"^cbpfprof_{name} (\S+)", fetch(agent, "/metrics").decode(), re.M)[0])


def wait_for_more(agent, name, more):
    wanted, deadline = metric(agent, name) + more, time.monotonic() + 60
    while metric(agent, name) < wanted:
        assert time.monotonic() < deadline, agent.log
        time.sleep(0.03)


def final_counts(agent):
    return map(int, re.findall(r"stopped: (\d+) intervals, (\d+) samples", agent.log)[0])


def cpu_us(samples):
    return sum(sample.values[1] for sample in samples) / 1000


def status(pid):
    return dict(re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{pid}/status").read_text()))


def test_intervals_add_up_to_the_cpu_time_whoever_cuts_them(tmp_path, workload, spawn, query):
    program = workload("split")
    began = time.monotonic()
    with Agent(tmp_path, "--store", "store", "-F", 997, "--interval", "200ms", *LISTEN) as agent:
        split = spawn(program, 15)
        for _ in range(4):
            fetch(agent, "/debug/pprof/profile?seconds=0.1")
        used_us = int(split.finish())
        agent.stop()
    intervals, taken = final_counts(agent)
    samples = query().samples
    assert 3 <= intervals <= (time.monotonic() - began) / 0.2 + 1
    assert samples.total == taken
    assert cpu_us(samples.where(pid=split.pid)) == pytest.approx(used_us, rel=0.1)
    assert samples.where(pid=split.pid).share("sixty") == pytest.approx(0.6, abs=0.1)


def test_intervals_keep_their_rhythm_after_a_hold_up(tmp_path, spawn, workload, query):
    spawn(workload("spin"), 60_000).at_gate().release()
    with Agent(tmp_path, "--store", "store", "--interval", "400ms", "-F", 199) as agent:
        agent.process.send_signal(signal.SIGSTOP)
        time.sleep(0.6)
        agent.process.send_signal(signal.SIGCONT)
        time.sleep(1.5)
        agent.stop()
    origin_s = query().time_ns / 1e9
    lateness_s = []
    for start_s in (origin_s + 0.8, origin_s + 1.2, origin_s + 1.6):
        interval = query(start=f"{start_s + 0.15:.3f}", end=f"{start_s + 0.16:.3f}")
        lateness_s.append(abs(interval.time_ns / 1e9 - start_s))
    assert min(lateness_s) < 0.05


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_writes_the_open_interval_at_19_hz(tmp_path, burn, query, number):
    with Agent(tmp_path, "--store", "store", "--interval", "1h") as agent:
        pid = burn(400)
        agent.stop(number)
    profile = query()
    assert profile.period == round(1e9 / 19)
    assert profile.samples.where(pid=pid).under("hot").total > 0
    for line in agent.log.splitlines():
        assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (info|warning): ", line)


def test_a_running_interpreter_is_walked_once_workers_are_no_longer_killed(tmp_path, spawn):
    script, pids = "def lasting():\n  while True: pass\nlasting()", {}
    with Agent(tmp_path, "-F", 997, *LISTEN) as agent:
        children = Path(f"/proc/{agent.pid}/task/{agent.pid}/children")
        deadline = time.monotonic() + 60
        while not (refused := re.search(r"(python3-\d+) gets only native frames", agent.log)):
            assert time.monotonic() < deadline, agent.log
            copy = shutil.copy(sys.executable, tmp_path / f"python3-{time.monotonic_ns()}")
            pids[copy.name] = spawn(copy, "-S", "-c", script).pid
            pause = time.monotonic() + 0.5
            while time.monotonic() < pause:
                for worker in children.read_text().split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(worker), signal.SIGKILL)

        def is_walked():
            (tmp_path / "live").write_bytes(agent.fetch("/debug/pprof/profile?seconds=0.5"))
            samples = Profile(tmp_path / "live").samples
            return samples.where(pid=pids[refused[1]]).under("lasting").total

        wait_until(is_walked)


def test_few_profiles_wait_for_stuck_workers_and_none_is_lost(tmp_path, spawn, workload, query):
    stopped, program = set(), workload("split")
    with Agent(tmp_path, "--store", "store", "-F", 997, "--interval", "100ms", *LISTEN) as agent:
        children = Path(f"/proc/{agent.pid}/task/{agent.pid}/children")
        deadline = time.monotonic() + 60
        while "waiting for names" not in agent.log:
            assert time.monotonic() < deadline, agent.log
            for worker in set(map(int, children.read_text().split())) - stopped:
                with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                    if status(worker)["Name"] == "cbpfprof-worker":  # until its exec, spawn waits
                        os.kill(worker, signal.SIGSTOP)
                        stopped.add(worker)
            unnamed = shutil.copy(program, tmp_path / f"new-{time.monotonic_ns()}")
            spawn(unnamed, 1).finish()
        asked_ns = time.time_ns()
        live = ThreadPoolExecutor().submit(fetch, agent, "/debug/pprof/profile?seconds=0.1")
        wait_until(lambda: metric(agent, "http_profile_requests") == 1)
        time.sleep(0.3)
        assert metric(agent, "naming_queue_profiles") == 16
        for worker in stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGCONT)
        (tmp_path / "live").write_bytes(live.result())
        agent.stop()
    assert Profile(tmp_path / "live").time_ns < asked_ns, "it misses the time that was asked for"
    assert query().samples.total == list(final_counts(agent))[1]


def test_a_reload_adds_a_receiver_that_gets_the_last_interval(tmp_path, burn):
    keys = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["X-Key"])
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    config = tmp_path / "a.yaml"
    config.write_text("")
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Receiver) as receiver,
        Agent(tmp_path, "--config", config, "-F", 997, "--interval", "1h", "-v", *LISTEN) as agent,
    ):
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        config.write_text(f"push-otlp: {url}\nheader:\n  X-Key: {SECRET}\n")
        assert "reloaded" in agent.reload()
        burn(50)
        agent.stop()
        receiver.shutdown()
    assert set(keys) == {SECRET}
    assert SECRET not in agent.log
    assert "never sent" not in agent.log


def test_kill_9_loses_no_finished_interval(tmp_path, burn, query):
    flags = ["--store", "store", "-F", 997, "--interval", "100ms", *LISTEN]
    with Agent(tmp_path, *flags) as agent:
        before = burn(200)
        fetch(agent, "/debug/pprof/profile?seconds=0.1")  # all that came earlier is named
        wait_for_more(agent, "store_intervals_written_total", 2)
    assert agent.process.returncode == -signal.SIGKILL
    with Agent(tmp_path, *flags) as agent:
        after = burn(200)
        agent.stop()
    samples = query().samples
    for pid in (before, after):
        assert cpu_us(samples.where(pid=pid).under("hot")) == pytest.approx(200_000, rel=0.3)


def test_a_second_agent_on_one_store_is_refused(tmp_path, cbpfprof):
    with Agent(tmp_path, "--store", "history") as agent:
        second = cbpfprof.run("agent", "--store", "history")
        agent.stop()
    assert second.returncode == 1
    assert re.fullmatch(r"cbpfprof: .*history.*\n", second.stderr)
    assert "another" in second.stderr


def test_a_full_disk_is_logged_once_and_survived(tmp_path, burn, query, privileged):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True)
    flags = ["--store", disk / "store", "-F", 997, "--interval", "100ms", *LISTEN]
    try:
        with Agent(tmp_path, *flags) as agent:
            with pytest.raises(OSError, match="No space"):
                (disk / "filler").write_bytes(bytes(2 << 20))
            wait_for_more(agent, "store_write_failures_total", 1)
            burn(50)
            wait_for_more(agent, "store_write_failures_total", 2)
            assert len(re.findall("not stored: .*No space left", agent.log)) == 1
            (disk / "filler").unlink()
            agent.wait_for_log("the store works again")
            pid = burn(100)
            dropped = agent.metrics()["store_dropped_samples_total"]
            agent.stop()
        samples = query(disk / "store").samples
        assert samples.where(pid=pid).under("hot").total > 50
        _, taken = final_counts(agent)
        assert dropped > 0 and samples.total + dropped == taken
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_reload_changes_rate_and_labels_with_no_gap(tmp_path, workload, spawn, burn, query):
    config, program = tmp_path / "a.yaml", workload("split")
    config.write_text("store: store\nfreq: 997\nlabel: {stage: old}\ninterval: 100ms\n")
    with Agent(tmp_path, "--config", config, *LISTEN) as agent:
        split = spawn(program, 15)
        wait_for_more(agent, "intervals_total", 3)
        config.write_text("store: store\nfreq: 499\nlabel: {stage: new}\ninterval: 1h\n")
        assert "reloaded: 499 Hz, a profile every 3600 s" in agent.reload()
        (tmp_path / "live").write_bytes(fetch(agent, "/debug/pprof/profile?seconds=0.1"))
        used_us = int(split.finish())
        burn(50)
        agent.stop()
    live = Profile(tmp_path / "live")
    new = query(start=f"{live.time_ns / 1e9 + 0.05:.3f}")
    old = query(end=f"{new.time_ns / 1e9 - 0.001:.4f}")
    assert [round(1e9 / profile.period) for profile in (old, new, live)] == [997, 499, 499]
    samples = Samples(old.samples + new.samples)
    assert samples.total == list(final_counts(agent))[1]
    assert "old" in old.samples.label_values("stage")
    assert new.samples.label_values("stage") == {"new"}
    assert cpu_us(samples.where(pid=split.pid)) == pytest.approx(used_us, rel=0.1)


def test_a_bad_reload_keeps_the_old_settings(tmp_path, burn, query):
    config = tmp_path / "a.yaml"
    config.write_text("store: store\nfreq: 997\nlabel: {stage: old}\n")
    with Agent(tmp_path, "--config", config, *LISTEN, prefix=["nohup"]) as agent:
        for rest, cause in [
            ("store: store\nintervall: 1s", "a.yaml:3: unknown key 'intervall'"),
            ("store: elsewhere", "a change of store needs a restart"),
            ("store: store\ncgroup: /no/such/cgroup", "/no/such/cgroup"),
            ("store: store\nfreq: 5\ntoken_file: missing", "missing"),
        ]:
            config.write_text("label: {stage: new}\n" + rest)
            assert re.search(f"reload failed.*{cause}", agent.reload())
        assert (metric(agent, "reloads_total"), metric(agent, "reload_failures_total")) == (0, 4)
        pid = burn(100)
        agent.stop()
    profile = query()
    assert profile.period == round(1e9 / 997)
    assert profile.samples.where(pid=pid).label_values("stage") == {"old"}


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, burn, query):
    (tmp_path / "a.yaml").write_text(
        "store: store\nfreq: 101\ninterval: 7s\nquiet: true\nlabel:\n  - from_file=1\n"
    )
    variables = {"CONFIG": "a.yaml", "FREQ": "202", "INTERVAL": "8s", "QUIET": "false", "STORE": ""}
    variables |= {"LABEL": "a=1, b=2", "PORT": "tcp://127.0.0.1:7071", "SERVICE_HOST": "127.0.0.1"}
    variables |= {"RETENSION": "1d"}
    env = os.environ | {f"CBPFPROF_{key}": value for key, value in variables.items()}
    with Agent(tmp_path, "-F", 303, env=env) as agent:
        pid = burn(100)
        agent.stop()
    assert "303 Hz, a profile every 8 s" in agent.log
    assert re.findall(r"(\w+) is ignored: did you mean (\w+)", agent.log) == [
        ("CBPFPROF_RETENSION", "CBPFPROF_RETENTION")
    ]
    labels = query().samples.where(pid=pid)[0].labels
    assert (labels["a"], labels["b"], labels.get("from_file")) == ("1", "2", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, encoding):
    text = "# agent\r\n\r\n---\r\nstore_size: 1.5 GiB\r\nfreq: 23 \r\nnode:\r\nstore: history\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    with Agent(tmp_path, "--config", "a.yaml") as agent:
        assert "23 Hz" in agent.log
    assert (tmp_path / "history").is_dir()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "nowhere to go"),
        ("\ufeff# x\r\n\r\nretension: 1d", "a.yaml:3: unknown key 'retension': did you mean 'rete"),
        ("store_size: 1G\nstore-size: 2G", "a.yaml:2: store-size was already set on line 1"),
        ("freq: 19\nstore-size: lots", "a.yaml:2: store-size lots: expected a size"),
        ("store-size: 100", "the smallest store is"),
        ("interval: 1ms", "the shortest interval"),
        ("store: [a, b]", "a.yaml:1: store takes one value"),
        ("idle: maybe", "expected true or false"),
        ("label:\n  a: b\n  pid: 1", "a.yaml:3: label pid=1: every sample has its own pid"),
        ("store: a\n\tfreq: 1", "a.yaml:2: not valid YAML: indent with spaces"),
        ("store:\u00a0a", "a.yaml:1: not valid YAML: replace its no-break space"),
        ("idle: no\nstore:\u00a0a\nfreq: 1", "a.yaml:2: not valid YAML: replace its no-break"),
        (b"freq: 1\nstore: caf\xe9 x", "a.yaml:2: not valid YAML"),
        ("store=a", "a.yaml:1: expected lines of the form"),
        ("store: &a x\nnode: *a", "a.yaml:2: aliases"),
        ('store: "a\\0b"', "NUL"),
        ("freq: 1\n---\nfreq: 2", "a second document"),
        ("config: b.yaml", "cannot name another"),
        pytest.param("label: " + "[" * 100_000, "a.yaml:1: expected one value", id="deep"),
        pytest.param("#" * 300_000, "a.yaml", id="large"),
    ],
)
def test_a_bad_config_names_its_line_and_cause(refusal, config, cause):
    assert cause in refusal(config)


def test_no_refusal_quotes_a_header(refusal):
    push = ["--push-otlp", "http://127.0.0.1:1"]
    for message in [
        refusal(f"header: {SECRET}", *push),
        refusal(f"header:\n  Bad Name: {SECRET}", *push),
        refusal("", *push, "--header", SECRET),
        refusal("", *push, "--header", "Authorization:", SECRET),
        refusal("", *push, CBPFPROF_HEADER=SECRET),
        refusal("", "--push-otlp", f"ftp://user:{SECRET}@127.0.0.1:1"),
    ]:
        assert SECRET not in message


@pytest.mark.parametrize("foreign_store", [False, True])
def test_only_needed_capabilities_stay_and_names_still_work(
    tmp_path, workload, spawn, query, privileged, foreign_store
):
    (tmp_path / "store").mkdir(mode=0o700)
    os.chown(tmp_path / "store", 12345 if foreign_store else 0, 0)
    private = tmp_path / "private"
    private.write_bytes(workload("spin").read_bytes())
    private.chmod(0o700)
    os.chown(private, 12345, 12345)
    as_user = ["setpriv", "--reuid=12345", "--regid=12345", "--clear-groups"]
    spin = spawn(*as_user, "./private", 200, cwd=tmp_path).at_gate()
    private.unlink()
    with Agent(tmp_path, "--store", "store", "-F", 997) as agent:
        state = status(agent.pid)
        spin.finish()
        agent.stop()

    names = set(CAPABILITIES) - ONLY_WHERE_NEEDED | ({"dac_override"} if foreign_store else set())
    if int(Path("/proc/sys/kernel/cap_last_cap").read_text()) < CAPABILITIES["checkpoint_restore"]:
        names.add("sys_admin")
    expected = sum(1 << CAPABILITIES[name] for name in names) & int(status("self")["CapPrm"], 16)
    paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2
    either_way = 1 << CAPABILITIES["sys_admin"] if paranoid else 0
    for key in ("CapPrm", "CapEff", "CapBnd"):
        assert int(state[key], 16) | either_way == expected | either_way, key
    assert (int(state["CapInh"], 16), int(state["CapAmb"], 16), state["NoNewPrivs"]) == (0, 0, "1")
    assert query().samples.where(pid=spin.pid).share("hot") > 0.8


@pytest.mark.parametrize("flags", [[], ["--dwarf"]], ids=["symbols", "dwarf"])
def test_dwarf_is_read_only_on_request(privileged, tmp_path, workload, query, flags):
    program = workload("spin", "-g")
    with Agent(tmp_path, "--store", "store", "-F", 499, *flags) as agent:
        subprocess.run([program, "300"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        agent.stop()

    hot = query().samples.under("hot")
    assert hot.total > 50
    assert (hot.under("burn").total > 0) == bool(flags)


def test_a_retention_without_a_unit_is_refused(refusal):
    assert "give a unit" in refusal("store: s\nretention: 30")


def test_a_store_that_is_removed_is_made_again(privileged, tmp_path, burn, query):
    with Agent(tmp_path, "--store", "store", "--interval", "200ms", "-F", 499) as agent:
        burn(300)
        agent.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, agent.pid, os.WSTOPPED)
        shutil.rmtree(tmp_path / "store")
        agent.process.send_signal(signal.SIGCONT)
        pid = burn(300)
        agent.stop()

    assert query().samples.where(pid=pid).total > 100


def test_stopping_answers_an_open_profile_request(privileged, tmp_path, burn):
    with Agent(tmp_path, *LISTEN, "-F", 499) as agent:
        connection = http.client.HTTPConnection(agent.url.removeprefix("http://"), timeout=60)
        connection.request("GET", "/debug/pprof/profile?seconds=50")
        urllib.request.urlopen(f"{agent.url}/healthz").close()
        pid = burn(300)
        agent.stop()
        (tmp_path / "open.pb.gz").write_bytes(connection.getresponse().read())

    assert Profile(tmp_path / "open.pb.gz").samples.where(pid=pid).total > 50
