"""The man page and the completion, in the real programs, against what --help says."""

import functools
import os
import re
import shutil
import subprocess

import pytest

from harness import shells
from harness.profiler import PROGRAM
from harness.workloads import ROOT


@functools.cache
def output_of(*arguments):
    return subprocess.check_output([PROGRAM, *arguments], text=True)


def commands():
    names = re.findall(r"^  (\w+) ", output_of("--help").split("\n\n")[1], re.M)
    assert {"record", "agent", "help"} <= set(names)
    return names


def flags_of(command):
    rows = re.findall(r"^ +(?:(-\w)\b,? )?(--[\w-]+)?", output_of(command, "--help"), re.M)
    return {flag for row in rows for flag in row if flag}


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def mandoc(*flags):
    need("mandoc")
    page = output_of("help", "--man")
    return subprocess.run(["mandoc", *flags], input=page, capture_output=True, text=True)


def test_mandoc_finds_no_fault_in_the_man_page():
    result = mandoc("-Tlint", "-Wwarning")
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_man_page_has_each_commands_whole_help():
    text = re.sub(".\b", "", mandoc("-Tutf8", "-Owidth=200").stdout)
    sections = dict(re.findall(r"^   (\w+)\n(.*?)(?=^ {0,3}\w)", text, re.M | re.S))

    for command in commands():
        assert sections[command].split() == output_of(command, "--help").split()[1:]


def test_the_man_page_has_every_variable_that_is_read_by_name():
    sources = "".join(path.read_text() for path in (ROOT / "userspace").rglob("*.c"))
    names = set(re.findall(r'getenv\("(\w+)"\)', sources))

    assert "NO_COLOR" in names
    assert names - set(re.findall(r"\w+", output_of("help", "--man"))) == set()


def test_every_value_that_is_offered_is_accepted():
    tables = re.findall(
        r"!= (\w+) \]\] \|\| offers=\((.*?)\)", output_of("completion", "bash"), re.S
    )
    tried = set()

    for command, rows in tables:
        for flag, choices in re.findall(r"\[(--[\w-]+)\]='(?:choice|list) (.*)'", rows):
            tried.add(flag)
            if flag != "--event":  # its names are judged only when a run starts
                # The flags before --help are set, and a wrong value ends with status 2.
                output_of(command, *[f"{flag}={choice}" for choice in choices.split()], "--help")
    assert tried >= {"--unwind", "--sort", "--order", "--by"}


@pytest.fixture(scope="module", params=["bash", "plain-bash", "zsh", "fish"])
def shell(request, tmp_path_factory):
    need(request.param.split("-")[-1])
    if request.param == "bash" and not shells.BASH_COMPLETION.exists():
        pytest.skip("bash-completion is not installed")
    folder = tmp_path_factory.mktemp("folder")
    (folder / "stacks").mkdir()
    for name in ("stacks.folded", "my profile.pb.gz"):
        (folder / name).touch()
    shell = shells.start(request.param, PROGRAM, tmp_path_factory.mktemp("home"), folder)
    shell.name = request.param
    yield shell
    shell.close()


def test_a_shell_offers_every_command_and_just_the_flags_of_each(shell):
    assert shell.offers("cbpfprof ") == set(commands())
    assert {"-F", "-g", "--freq", "--pprof"} <= flags_of("record")
    for command in commands():
        assert shell.offers(f"cbpfprof {command} -") == flags_of(command) | {"-h", "--help"}


def test_a_shell_completes_values_and_words(shell):
    expected = {
        "rep": {"report"},
        "--vers": {"--version"},
        "--dur": {"--duration"},
        "-a --unw": {"--unwind"},
        "--unwind ": {"auto", "fp"},
        "record --unwind=a": {"--unwind=auto"},
        "record --unwind=fp --id": {"--idle"},
        "top --by p": {"process"},
        "report --sort comm,d": {"comm,dso"},
        "stat -e cycles,page-f": {"cycles,page-faults"},
        "-o st": {"stacks", "stacks.folded"},
        "-ao stacks.": {"stacks.folded"},
        "--pprof=stacks.": {"--pprof=stacks.folded"},
        "query --store st": {"stacks"},
        "query --store=st": {"--store=stacks"},
        "record -F st": set(),
        "doctor st": set(),
        "report my": {"my profile.pb.gz"},
        "report --json -n 5 stacks.": {"stacks.folded"},
        "diff a.folded stacks.": {"stacks.folded"},
        "report -- stacks.": {"stacks.folded"},
        "annotate main stacks.": {"stacks.folded"},
        "help ann": {"annotate"},
        "completion ": {"bash", "zsh", "fish"},
        "list trace": {"tracepoint"},
        "-F 9 -- sha256s": {"sha256sum"},
        "stat -- cat stacks.": {"stacks.folded"},
    }
    assert {line: shell.offers(f"cbpfprof {line}") for line in expected} == expected


def test_a_shell_offers_running_processes(shell):
    pid = str(os.getpid())

    assert pid in shell.offers("cbpfprof -p ")
    assert f"7,{pid}" in shell.offers("cbpfprof top --pid 7,")


def test_what_follows_two_dashes_completes_as_its_own_command(shell):
    if shell.name == "plain-bash":
        pytest.skip("only the bash-completion package knows other commands")
    assert shell.offers("cbpfprof record -- cbpfprof top --pla") == {"--plain"}
    assert shell.offers("cbpfprof record -- ls --almost-a") == {"--almost-all"}
    assert shell.offers("nice cbpfprof top --pla") == {"--plain"}
