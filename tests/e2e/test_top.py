"""`top`, in a tmux server of the test's own and into pipes."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import time
import unicodedata
from pathlib import Path

import pytest

from harness.profiler import PROGRAM
from harness.workloads import ROOT

PATIENCE_S = 60
HOSTILE = "漢字\x1b[2J\t"
SHOWN = "漢字?[2J?"


class Tmux:
    """One pane with an interactive shell."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        shell = "env PS1='ready> ' HISTFILE= bash --norc --noediting"
        self.run("new-session", "-d", "-x", 100, "-y", 24, shell)
        self.wait_for("ready>")
        self.modes = self.read_modes()

    def run(self, *arguments: object) -> str:
        command = ["tmux", "-u", "-S", "socket", "-f", "/dev/null", *map(str, arguments)]
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        return subprocess.check_output(command, cwd=self.folder, env=environment).decode()

    def ask(self, variable: str) -> str:
        return self.run("display-message", "-p", f"#{{{variable}}}").strip()

    def read_modes(self) -> bytes:
        return subprocess.check_output(["stty", "-g", "-F", self.ask("pane_tty")])

    def press(self, *keys: str) -> None:
        self.run("send-keys", *keys)

    def start_top(self, *arguments: object) -> None:
        words = [PROGRAM, "top", "-F", 997, "--interval", "100ms", *arguments]
        script = f"ulimit -c 0; echo $$ >pid; exec {shlex.join(map(str, words))}"
        (self.folder / "start").write_text(script)
        self.press("sh start", "Enter")

    def signal_top(self, number: int) -> None:
        os.kill(int((self.folder / "pid").read_text()), number)

    def wait_for(self, pattern: str) -> str:
        deadline = time.monotonic() + PATIENCE_S
        while not re.search(pattern, screen := self.run("capture-pane", "-p"), re.M):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{screen}"
            time.sleep(0.02)
        return screen

    def check_restored(self, status: int) -> None:
        self.wait_for(r"ready>\s*\Z")
        assert [self.ask(flag) for flag in ("alternate_on", "cursor_flag", "wrap_flag")] == [*"011"]
        assert self.read_modes() == self.modes
        self.press("echo status $?", "Enter")
        self.wait_for(rf"^status {status}\nready>\s*\Z")


@pytest.fixture
def tmux(tool, privileged, tmp_path):
    tool("tmux")
    pane = Tmux(tmp_path)
    yield pane
    pane.run("kill-server")


@pytest.fixture
def busy(spawn, workload, privileged):
    return spawn(workload("split"), 6000)


def cells(text):
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in text)


def test_keys_sort_filter_and_open(tmux, busy):
    tmux.start_top("-p", busy.pid)
    tmux.wait_for(r"\d+ samples, 0 lost, [\d.]+% whole stacks.*\nFunctions, by self(?s:.*) sixty$")
    tmux.press("s")
    tmux.wait_for(r"by total\n.*\n +0.0% +(9\d|100)\.\d% ")
    tmux.press("s")
    tmux.wait_for(r"by name(?s:.*) main$(?s:.*) sixty$")
    tmux.press("Tab")
    tmux.wait_for(rf"^ +100.0% +[\d.]+% +{busy.pid}  split$")
    tmux.press("Enter", "/", "SIXz", "BSpace")
    screen = tmux.wait_for(rf"> {busy.pid} split.*\n.*\n.* sixty$(?s:.*)^Filter: SIX_")
    assert " main" not in screen
    tmux.press("Enter", "Enter")
    tmux.wait_for(r"callers of sixty.*\n.*CALLER\n +100.0% +[\d.]+%  main$")
    tmux.press("Right")
    tmux.wait_for(r"callers of sixty <- main.*\n.*\n +100.0% +[\d.]+%  (?!main)\S+$")
    tmux.press("Left", "Left", "Escape")
    tmux.wait_for(r"split, by name$(?s:.*) main$")
    tmux.press("?")
    tmux.wait_for("pause or resume")
    tmux.press("x", "q")
    tmux.check_restored(0)


def test_a_pause_holds_the_table_and_the_cursor_opens_its_row(tmux, busy):
    tmux.start_top("-p", busy.pid)
    tmux.wait_for(r" thirty$")
    tmux.press("Space")
    paused = tmux.wait_for("^PAUSED")
    time.sleep(0.3)
    assert tmux.wait_for("^PAUSED") == paused
    tmux.press("End", "Home", "Down", "Down", "Up", "Enter")
    tmux.wait_for(f"callers of {re.escape(paused.splitlines()[4].split()[-1])},")
    tmux.press("Space")
    tmux.wait_for(rf"\A(?!{paused.split()[1]} )\d+ samples")


def test_recent_samples_weigh_most(tmux, spawn, workload):
    target = spawn(workload("split"), 6000)
    later = spawn(workload("spin"), 600000).at_gate()
    tmux.start_top("-p", f"{target.pid},{later.pid}", "--by", "process")
    tmux.wait_for(r"^\d{3,} samples(?s:.*) split$")
    target.stop()
    later.release()
    tmux.wait_for(r"^ +100.0% .* spin\n\n")


def test_any_size_and_hostile_names_keep_the_columns(tmux, spawn, workload, tmp_path):
    target = spawn(shutil.copy(workload("split"), tmp_path / HOSTILE), 6000)
    tmux.start_top("-p", target.pid)
    lines = tmux.wait_for(rf"{re.escape(SHOWN)} +sixty$").splitlines()
    row = next(line for line in lines if line.endswith(" sixty"))
    assert cells(row.removesuffix("sixty")) == lines[2].index("FUNCTION")
    for columns, rows, pattern in [
        (40, 8, r"\A\d+ samples.*\n.*\n +SELF +TOTAL  FUNCTION\n(.*\n){4}\? help"),
        (20, 3, r"\A\d+ samples.*\n +SELF  FUNCTION\n +[\d.]+%  \S+\n\Z"),
        (1, 1, r"\A.?\n\Z"),
        (200, 50, r"LIBRARY +FUNCTION\n(.*\n){46}\? help"),
    ]:
        tmux.run("resize-window", "-x", columns, "-y", rows)
        tmux.wait_for(pattern)


def test_job_control_gives_the_terminal_back(tmux, busy):
    tmux.start_top("-p", busy.pid)
    tmux.wait_for(" sixty$")
    tmux.press("C-z")
    tmux.check_restored(128 + signal.SIGTSTP)
    tmux.press("bg", "Enter")
    tmux.wait_for(r"sh start &")
    tmux.check_restored(0)
    tmux.press("fg", "Enter")
    before = tmux.wait_for(" sixty$").split()[0]
    tmux.wait_for(rf"\A(?!{before} )\d+ samples")
    tmux.press("C-c")
    tmux.check_restored(0)


@pytest.mark.parametrize(("name", "status"), [("TERM", 0), ("QUIT", 131), ("SEGV", 139)])
def test_a_signal_gives_the_terminal_back(tmux, name, status):
    tmux.start_top("-p", 1)
    tmux.wait_for("q quit")
    tmux.signal_top(signal.Signals[f"SIG{name}"])
    tmux.check_restored(status)


def test_a_command_keeps_off_the_screen_and_leaves_its_table(tmux, workload):
    tmux.start_top(
        "--", "sh", "-c", f"cat; echo noise; echo noise >&2; {workload('split')} 2; exit 3"
    )
    assert "noise" not in tmux.wait_for(r" sixty$(?s:.*)ready>")
    tmux.check_restored(3)
    tmux.start_top("--", "no-such-program")
    tmux.wait_for("command not found")
    tmux.check_restored(127)


def test_a_pipe_gets_true_shares(cbpfprof, privileged, workload):
    flags = ["-F", 997, "--interval", "1h", "-n", 3]
    result = cbpfprof.run("top", *flags, "--", workload("split"), 8)

    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"\d+\n", result.stderr), "the command's output"
    rows = re.findall(r"^ +([\d.]+)% +[\d.]+% +[\d.]+%  split +(\w+)$", result.stdout, re.M)
    assert [name for _, name in rows] == ["sixty", "thirty", "ten"]
    assert [float(share) for share, _ in rows] == pytest.approx([60, 30, 10], abs=8)
    assert re.search(r"ten\n\(\d+ more\)\n\n\Z", result.stdout)


def test_plain_tables_hold_one_period_each(cbpfprof, privileged, workload, tmp_path):
    program = shutil.copy(workload("phases"), tmp_path / HOSTILE)
    result = cbpfprof.run("top", "-F", 997, "--interval", "100ms", "--", program, 400)

    tables = [table for table in result.stdout.split("\n\n") if SHOWN in table]
    assert "\x1b" not in result.stdout
    assert " early" in result.stdout
    assert " late" in "".join(tables[-2:]) and " early" not in tables[-1]


def test_a_duration_or_a_reader_that_leaves_ends_the_run(cbpfprof, busy, spawn):
    result = cbpfprof.run("top", "-p", busy.pid, "-F", 997, "-d", 0.3, "--by", "process")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(rf"100.0% .* {busy.pid}  split$", result.stdout, re.M)

    top = spawn(*cbpfprof.command("top", "-p", busy.pid, "--interval", "100ms"))
    assert "sample" in top.read_line()
    top.stdout.close()
    assert top.wait(PATIENCE_S) == 0

    with Path("/dev/full").open("w") as full:
        result = cbpfprof.run("top", "-p", busy.pid, "--interval", "100ms", stdout=full)
    assert result.returncode == 1
    assert "cannot write to stdout" in result.stderr


@pytest.mark.parametrize("flags", ["--by file", "--order size", "-n -1", "--interval 1ms", "ls"])
def test_wrong_usage_gets_one_line(cbpfprof, flags):
    result = cbpfprof.run("top", *flags.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert flags.split()[0] in result.stderr


def test_the_manuals_have_every_flag(cbpfprof):
    flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", cbpfprof.run("help", "top").stdout, re.M)
    manuals = (ROOT / "docs/top.md").read_text() + (ROOT / "docs/record.md").read_text()
    assert "--rows" in flags
    assert [flag for flag in flags if flag not in manuals] == []
