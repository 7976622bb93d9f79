"""The command line: bad input, exit statuses, signals, periods, the terminal and output files."""

import contextlib
import json
import os
import re
import resource
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.agent import Agent
from harness.pprof import Profile
from harness.processes import TIMEOUT_S, wait_until
from harness.workloads import ROOT

BUSY = ["sh", "-c", "echo ready; while :; do :; done"]
WAIT = ["sh", "-c", "echo ready; exec sleep 600"]
END_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def assert_one_line(result, status, cause):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert re.fullmatch(r"cbpfprof: [^\n]*\n", result.stderr)
    assert cause in result.stderr


def signal_set(pid, field):
    bits = int(re.findall(rf"{field}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[0], 16)
    return {number for number in range(1, 32) if bits >> (number - 1) & 1}


def deliver(process, number):
    process.send_signal(number)
    wait_until(lambda: number not in signal_set(process.pid, "ShdPnd"))


@pytest.fixture
def start(cbpfprof, spawn, privileged, tmp_path):
    def start(*arguments, prefix=(), **options):
        command = [*prefix, *cbpfprof.command(*arguments)]
        return spawn(*command, cwd=tmp_path, **{"stderr": subprocess.PIPE} | options)

    return start


class Terminal:
    """A run whose controlling terminal we hold the other end of."""

    def __init__(self, start, *arguments):
        self.fd, tty = os.openpty()
        adopt = ["sh", "-c", f'exec "$@" <>{os.ttyname(tty)}', "sh"]
        self.process = start(*arguments, prefix=adopt, stdout=tty, stderr=tty)
        os.close(tty)
        self.screen = b""

    def read(self, until=None):
        with contextlib.suppress(OSError):  # EIO: the other end has closed
            while until is None or until not in self.screen:
                assert select.select([self.fd], [], [], TIMEOUT_S)[0], self.screen
                self.screen += os.read(self.fd, 4096)
        return self.screen.decode()

    def finish(self, status=0):
        screen = self.read()
        os.close(self.fd)
        assert self.process.wait(TIMEOUT_S) == status, screen
        return screen


def test_help_and_version_go_to_stdout(cbpfprof):
    assert re.fullmatch(r"cbpfprof \d+\.\d+\.\d+\S*\n", cbpfprof.run("--version").stdout)
    for arguments in ["--help", "-h", "help", "help record", "record -h", "doctor --help"]:
        result = cbpfprof.run(*arguments.split())
        assert (result.returncode, result.stderr) == (0, "")
        assert "Examples:" in result.stdout


def test_the_manual_has_every_flag(cbpfprof):
    flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", cbpfprof.run("help", "record").stdout, re.M)
    manual = (ROOT / "docs/record.md").read_text()
    assert "--duration" in flags
    assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--durtion 1", "did you mean --duration?"),
        ("-az", "unknown flag -z"),
        ("recrod", "did you mean 'record'?"),
        ("help nothing", "unknown command"),
        ("help record top", "takes one command"),
        ("completion", "bash, zsh or fish"),
        ("completion csh", "bash, zsh or fish"),
        ("version", "use `cbpfprof --version`"),
        ("out.pb.gz", "put report or view before"),
        ("-q report", "a command comes before its flags"),
        ("doctor now", "no arguments"),
        ("record sleep 1", "put -- before"),
        ("--", "needs a command"),
        ("-d", "needs a value"),
        ("--pprof=", "needs a value"),
        ("--idle=yes", "takes no value"),
        ("-d 0", "above zero"),
        ("-d -1", "expected a time"),
        ("-d 5x", "-d 5x"),
        ("--interval 1ms", "shortest"),
        ("-F 0", "from 1 to"),
        ("-F 9.5", "from 1 to"),
        ("-F 4294967395", "from 1 to"),
        ("-p nginx", "expected numbers"),
        ("-p 0", "--idle"),
        ("-t 99999999999", "limit"),
        ("-C 3-1", "backwards"),
        ("--comm (", "regular expression"),
        ("--unwind magic", "auto or fp"),
        ("--call-graph lbr", "fp or dwarf"),
        ("-a -p 1", "cannot go with"),
        ("-q -v", "cannot go with"),
        ("-o perf.data", ".pb.gz"),
        ("--pprof x --folded ./x", "two outputs"),
        ("--folded - --stats /dev/stdout", "two outputs"),
        ("--interval 1 --pprof -", "stdout"),
        ("--interval 1 --pprof %Y/x", "folder"),
        ("--\x1b[2J", "--?[2J"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(cbpfprof, tmp_path, arguments, cause):
    assert_one_line(cbpfprof.run(*arguments.split()), 2, cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        "-p 4194303",
        "-t 4194303",
        "-C 8191",
        "--cgroup /no/such/group",
        "--cgroup /proc",
        "--pprof missing/out",
        "--folded /proc",
        "--stats missing/out",
        "--interval 1 --pprof /proc",
    ],
)
def test_what_cannot_be_used_fails_before_the_command_runs(
    cbpfprof, privileged, tmp_path, arguments
):
    result = cbpfprof.run(*arguments.split(), "--", "touch", "ran")
    assert_one_line(result, 1, arguments.split()[-1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", ["record -F 99 -a -g", "-agF99 --call-graph dwarf,8192"])
def test_perf_habits_write_the_default_file(cbpfprof, privileged, tmp_path, flags):
    assert cbpfprof.run(*flags.split(), "--", "sleep", "0.1").returncode == 0
    assert Profile(tmp_path / "cbpfprof.pb.gz").period == 10**9 // 99


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill $$", 143)])
def test_the_status_is_the_commands_own(cbpfprof, privileged, tmp_path, script, status):
    def ignore_children():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    assert cbpfprof.run("--", "sh", "-c", script, preexec_fn=ignore_children).returncode == status
    Profile(tmp_path / "cbpfprof.pb.gz")


def test_a_command_that_cannot_run_spares_the_last_profile(cbpfprof, privileged, tmp_path):
    earlier = tmp_path / "cbpfprof.pb.gz"
    earlier.write_text("earlier")
    assert_one_line(cbpfprof.run("--", "./no-such-program"), 127, "no-such-program")
    assert_one_line(cbpfprof.run("--", earlier), 126, "Permission denied")
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(
    "command", ["grep -E ^Sig(Blk|Ign) /proc/self/status", "cat /proc/self/limits", "ls /dev/fd/"]
)
def test_the_command_starts_as_it_would_without_us(cbpfprof, privileged, command):
    def set_up():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 1000))

    alone = subprocess.check_output(command.split(), text=True, preexec_fn=set_up)
    assert cbpfprof.run("--", *command.split(), preexec_fn=set_up).stdout == alone


def test_the_commands_output_stays_out_of_data_on_stdout(cbpfprof, privileged):
    result = cbpfprof.run("--stats", "-", "--", "echo", "hello")
    assert "hello" in result.stderr
    assert json.loads(result.stdout)["frequency_hz"] == 99


def test_a_duration_ends_the_command(start, tmp_path):
    process = start("-d", "0.3", "--", *BUSY)
    process.finish()
    profile = Profile(tmp_path / "cbpfprof.pb.gz")
    assert profile.samples.total > 0
    assert profile.duration_ns >= 0.29e9


@pytest.mark.parametrize("flag", ["-p", "-t"])
def test_the_run_ends_with_its_last_target(start, spawn, flag):
    first, last = spawn("cat"), spawn("cat")
    process = start(flag, last.pid, flag, first.pid, "--", *WAIT).at_gate()
    first.finish()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    last.stdin.close()  # It stays a zombie.
    process.finish()


@pytest.mark.parametrize("number", END_SIGNALS)
def test_a_signal_is_passed_on_and_the_profile_is_written(start, tmp_path, number):
    process = start("--", *WAIT, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    process.at_gate().send_signal(number)
    assert process.wait(TIMEOUT_S) == 128 + number
    Profile(tmp_path / "cbpfprof.pb.gz")


@pytest.mark.parametrize("number", END_SIGNALS)
def test_a_signal_during_start_up_ends_the_run_cleanly(start, tmp_path, number):
    def send_before_exec():
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        os.kill(os.getpid(), number)

    start(preexec_fn=send_before_exec).finish()
    Profile(tmp_path / "cbpfprof.pb.gz")


def test_nohup_is_respected(start):
    process = start("--", *WAIT, prefix=["nohup"]).at_gate()
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    assert process.wait(TIMEOUT_S) == 128 + signal.SIGTERM


def test_a_command_that_ignores_the_signal_cannot_hang_us(start, tmp_path):
    process = start("--", "sh", "-c", "trap '' TERM; echo ready; read -r _").at_gate()
    process.terminate()
    assert process.wait(TIMEOUT_S) == 128 + signal.SIGTERM
    process.stdin.close()
    assert b"left running" in process.stderr.read()
    Profile(tmp_path / "cbpfprof.pb.gz")


def test_an_output_with_no_reader_cannot_hang_us(start, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    process = start("-d", "0.05", "--folded", "fifo", "--pprof", "out")
    wait_until((tmp_path / "out").exists)
    process.terminate()
    assert process.wait(TIMEOUT_S) == 1
    assert b"waited for its reader" in process.stderr.read()


def test_only_the_time_between_the_signals_is_sampled(start, spawn, workload, tmp_path):
    before, during, after = (spawn(workload("spin"), 200).at_gate() for _ in range(3))
    process = start("-a", "-F", 997, "--paused", "--", "sh", "-c", "echo ready; cat").at_gate()
    before.finish()
    deliver(process, signal.SIGUSR1)
    during.finish()
    deliver(process, signal.SIGUSR2)
    # Once a second signal has been read, the first has been acted on.
    deliver(process, signal.SIGUSR2)
    after.finish()
    process.finish()
    samples = Profile(tmp_path / "cbpfprof.pb.gz").samples
    assert samples.where(pid=during.pid).total > 100
    assert samples.where(pid=before.pid).total == samples.where(pid=after.pid).total == 0


def test_a_resume_during_start_up_is_kept(start, tmp_path):
    process = start("--paused", "-d", "0.3", "--", *BUSY)
    wait_until(lambda: signal.SIGUSR1 in signal_set(process.pid, "SigBlk"))
    process.send_signal(signal.SIGUSR1)
    process.finish()
    assert Profile(tmp_path / "cbpfprof.pb.gz").samples.total > 0


def test_a_run_that_stays_paused_says_so(cbpfprof):
    run = cbpfprof.record("--paused", "-d", "0.1", "--", *BUSY)
    assert (run.samples.total, run.stats["first_sample_delay_ns"]) == (0, None)
    assert "SIGUSR1" in run.stderr


@pytest.mark.parametrize(("duration", "count"), [("1.5", 3), ("1.45", 3), ("0.2", 1)])
def test_periods_cover_the_run_once(start, tmp_path, duration, count):
    start("-d", duration, "--interval", "0.5", "--stats", "stats", "--", *BUSY).finish()
    paths = sorted(tmp_path.glob("cbpfprof-*.pb.gz"))
    profiles = [Profile(path) for path in paths]
    stats = json.loads((tmp_path / "stats").read_text())
    assert len(profiles) == count
    assert all(profile.samples.total for profile in profiles)
    assert sum(profile.samples.total for profile in profiles) == stats["samples_taken"]
    for earlier, later in zip(profiles, profiles[1:], strict=False):
        assert later.time_ns == pytest.approx(earlier.time_ns + earlier.duration_ns, abs=50e6)


def test_periods_never_overwrite(start, tmp_path):
    (tmp_path / "%.folded").write_text("earlier")
    start("-d", "1", "--interval", "0.5", "-o", "%%.folded").finish()
    assert sorted(os.listdir(tmp_path)) == ["%.folded", "%_0002.folded", "%_0003.folded"]
    assert (tmp_path / "%.folded").read_text() == "earlier"


def test_the_manual_has_exactly_the_stats_keys(cbpfprof, workload):
    stats = cbpfprof.record("--", workload("split"), 10).stats
    section = (ROOT / "docs/record.md").read_text().split("## Counters")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    assert set(re.findall(r"\w+", " ".join(cells))) == set(stats)
    assert 0 < stats["cpu_ns"] < 1e9, "the command's second of CPU time is not ours"
    assert stats["peak_rss_bytes"] > 2**20


def test_a_pipe_gets_no_progress_or_summary(cbpfprof):
    assert cbpfprof.record("-a", "-d", "0.4", "--", *BUSY).stderr == ""


def test_a_terminal_gets_progress_and_ctrl_c_a_summary(start, spawn, workload, tmp_path):
    target = spawn(workload("split"), 6000)
    terminal = Terminal(start, "-p", target.pid, "-F", 997, "-o", "it's.pb.gz")
    assert re.search(r"\r[\d.]+ s: \d+ sample", terminal.read(until=b" sample"))
    os.write(terminal.fd, b"\x03")
    screen = terminal.finish()
    total = Profile(tmp_path / "it's.pb.gz").samples.total
    assert re.search(rf"{total} samples of 1 process in .* whole stacks, 0 lost", screen)
    assert re.search(r"self +total +function\s+[\d.]+% +[\d.]+% +\S", screen)
    assert "cbpfprof view 'it'\\''s.pb.gz'" in screen
    assert "go tool pprof -http=: 'it'\\''s.pb.gz'" in screen


def test_the_summary_says_how_to_name_a_stripped_file(start, workload):
    program = workload("split", "-s")
    screen = Terminal(start, "-F", 997, "--", program, 2).finish()
    assert re.search(rf"unnamed frames in\s+[\d.]+% +[\d.]+% +{re.escape(str(program))}", screen)
    assert "--debug-dir" in screen
    assert "cbpfprof symbolize" in screen


def test_the_summary_names_the_flag_for_unnamed_jit_code(start, tool):
    script = "let x = 0; for (let i = 0; i < 2e8; i++) x = (x * 31 + i) | 0"
    screen = Terminal(start, "-F", 997, "--no-node", "--", tool("node"), "-e", script).finish()
    assert "[anon] code of Node: start node with --perf-basic-prof" in screen


def test_ctrl_c_reaches_the_command_once(start):
    script = """import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(6 if signal.sigtimedwait([signal.SIGINT], 0.5) else 5)"""
    terminal = Terminal(start, "--", sys.executable, "-c", script)
    terminal.read(until=b"ready")
    deliver(terminal.process, signal.SIGSTOP)  # Two SIGINTs at once would merge into one.
    os.write(terminal.fd, b"\x03")
    time.sleep(0.1)
    terminal.process.send_signal(signal.SIGCONT)
    terminal.finish(status=5)


def test_a_hot_functions_name_cannot_drive_the_terminal(start, workload, tmp_path):
    program = tmp_path / "split"
    program.write_bytes(workload("split").read_bytes().replace(b"sixty\0", b"\x1b[2Jx\0"))
    program.chmod(0o755)
    screen = Terminal(start, "-F", 997, "--", program, 2).finish()
    assert "?[2Jx" in screen
    assert "\x1b" not in screen


def test_quiet_leaves_the_terminal_alone(start, spawn):
    assert Terminal(start, "-q", "-d", "0.4", "-p", spawn(*BUSY).pid).finish() == ""


def test_pprof_is_not_written_to_a_terminal(start):
    assert "terminal" in Terminal(start, "--pprof", "-").finish(status=1)


def test_a_full_disk_leaves_no_half_file_and_spares_other_outputs(cbpfprof, privileged, tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=4k none small; echo earlier >small/out; "$@"; echo $?'
    prefix = ["unshare", "--mount", "sh", "-c", f"{script}; ls -A small; cat small/out", "sh"]
    outputs = ["--pprof", "small/out", "--pprof", "other"]
    result = cbpfprof.run(*outputs, "-d", "0.2", "--", *BUSY, prefix=prefix)
    assert result.stdout.split() == ["ready", "1", "out", "earlier"]
    assert re.fullmatch(r"cbpfprof: .*small/out.*No space left on device\n", result.stderr)
    assert Profile(tmp_path / "other").samples.total > 0


def test_a_file_size_limit_is_an_error_not_a_signal(cbpfprof, privileged, tmp_path):
    result = cbpfprof.run("-d", "0.1", prefix=["prlimit", "--fsize=16"])
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_spares_other_outputs(start, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    outputs = ["--pprof", "-", "--pprof", "out", "--stats", "stats"]
    process = start("-d", "0.1", *outputs, stdout=writer)
    os.close(writer)
    assert process.wait(TIMEOUT_S) == 1
    assert b"Broken pipe" in process.stderr.read()
    assert sorted(os.listdir(tmp_path)) == ["out", "stats"]


def test_closed_standard_descriptors_do_no_harm(cbpfprof, privileged, tmp_path):
    prefix = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    assert cbpfprof.run("-v", "-d", "0.1", prefix=prefix).returncode == 0
    Profile(tmp_path / "cbpfprof.pb.gz")


def test_under_sudo_files_belong_to_the_caller(cbpfprof):
    run = cbpfprof.record("-d", "0.1", prefix=["env", "SUDO_UID=1234", "SUDO_GID=5678"])
    owners = [(path.stat().st_uid, path.stat().st_gid) for path in run.folder.iterdir()]
    assert owners == [(1234, 5678)] * 3


def test_a_token_file_without_a_listener_gets_a_warning(tmp_path):
    with Agent(tmp_path, "--store", "store", "--token-file", "token") as agent:
        assert "warning: --token-file has no effect without --listen" in agent.log
