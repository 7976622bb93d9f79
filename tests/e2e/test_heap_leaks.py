"""A leak is found in each language, in each way that the manual gives.

In each round a workload leaks 32 MiB, and its function `render` takes 512 MiB and frees it all.
"""

import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import manual
from harness.agent import Agent
from harness.go import Go
from harness.heap import long
from harness.heap_services import FOLLOWS, MIB, heap_samples, with_sampler
from harness.probes import copy_libc
from harness.processes import wait_until
from harness.python import ask
from harness.viewer import serving, viewing
from harness.workloads import NO_FRAME_POINTERS, ROOT, SOURCES

PYTHON = "/usr/bin/python3"
SCRIPT = SOURCES / "leaks/leaky.py"
ROUND = 32 * MIB
RATE = 512 * 1024


@dataclass(frozen=True)
class Leak:
    command: list[object]
    function: str
    line: str = ""  # the end of the row of `--sort line`, where the build has lines
    variables: tuple[str, ...] = ()
    is_go: bool = False

    @property
    def prefix(self) -> list[str]:
        return ["env", *self.variables]


def line_of(source: Path, text: str) -> str:
    lines = source.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if text in line)
    return f"{source.name}:{number}"


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    installed = shutil.which("go") or pytest.skip("go is not installed")
    return Go(installed, tmp_path_factory.mktemp("go"))


@pytest.fixture
def leak(request, workload, tool, tmp_path) -> Leak:
    def native(source, function, text, *flags):
        line = line_of(SOURCES / source, text) if text else ""
        return Leak([workload(source, *flags)], function, line)

    def python(kind, text, *variables):
        return Leak([PYTHON, SCRIPT, kind], kind, line_of(SCRIPT, text), variables)

    match request.param:
        case "c":
            return native("leaks/leaky.c", "remember", "malloc(sizeof", "-g", NO_FRAME_POINTERS)
        case "c++":
            return native("leaks/leaky.cc", "remember", "reserve(16384)", "-g", NO_FRAME_POINTERS)
        case "rust":
            tool("rustc")
            return native("leaks/leaky.rs", "leaky::remember", "", "-Cforce-frame-pointers=no")
        case "go":
            line = line_of(SOURCES / "go/leaky/main.go", "16384")
            program = request.getfixturevalue("go").build("leaky")
            return Leak([program], "main.remember", line, is_go=True)
        case "python-large":
            return python("large", "bytes(16384)")
        case "python-small":
            return python("small", "append(bytes(479))", "PYTHONMALLOC=malloc")
    headers = Path(ask(PYTHON, "sysconfig.get_path('include')"))
    if not (headers / "Python.h").exists():
        pytest.skip(f"{headers} is not installed")
    built = workload("leaks/leaky_extension.c", "-shared", "-fPIC", f"-I{headers}")
    shutil.copy(built, tmp_path / "leaky_extension.so")
    return Leak([PYTHON, SCRIPT, "extension"], "remember", variables=(f"PYTHONPATH={tmp_path}",))


def leaks(*quick):
    names = ["c", "c++", "rust", "go", "python-large", "python-small", "python-extension"]
    cases = [pytest.param(name, marks=() if name in quick else long) for name in names]
    return pytest.mark.parametrize("leak", cases, indirect=True)


def serve(service, rounds):
    for _ in range(rounds):
        service.release()
        service.at_gate()


def output_of(cbpfprof, *arguments):
    result = cbpfprof.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def first_row(table):
    """Of the text of `report` or `diff`."""
    return table.split("\n\n")[1].splitlines()[1]


def on_terminal(cbpfprof, *arguments, prefix=()):
    """What a run that writes cbpfprof.pb.gz shows on a terminal."""
    terminal, far_end = os.openpty()
    with open(terminal, "rb", buffering=0) as screen:
        try:
            assert cbpfprof.run(*arguments, prefix=prefix, stderr=far_end).returncode == 0
            os.write(far_end, b"\0")
            shown = b""
            while not shown.endswith(b"\0"):
                shown += screen.read(4096)
        finally:
            os.close(far_end)
    return shown.decode().replace("\r\n", "\n")


def assert_within_chance(held, rounds):
    assert abs(held - rounds * ROUND) < 6 * math.sqrt(rounds * ROUND * RATE)


def assert_evident(cbpfprof, path, leak, rounds):
    report = json.loads(output_of(cbpfprof, "report", "--json", path))
    rows = {row["symbol"]: row for row in report["rows"]}
    assert report["rows"][0]["symbol"] == leak.function
    assert_within_chance(rows[leak.function]["self"], rounds)
    decoy = sum(row["total"] for name, row in rows.items() if re.search(r"\brender$", name))
    assert decoy < 2 * MIB if leak.is_go else decoy == 0  # Go's keeps its last page
    busiest = output_of(cbpfprof, "report", "--sample-type", "alloc_space", path)
    assert re.search(r"\brender$", first_row(busiest))
    if leak.line:
        assert first_row(output_of(cbpfprof, "report", "--sort", "line", path)).endswith(leak.line)


def own_libraries(program, folder):
    """So that no probe goes into a library of the machine's."""
    listed = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for library in re.findall(r"=> (/\S+)", listed):
        shutil.copy(library, folder)
    return f"LD_LIBRARY_PATH={folder}"


def still_running(folder, leak):
    """A command that ends, and so ends the run, while the program waits after its fourth round."""
    os.mkfifo(folder / "said")
    script = "(printf '\\n\\n\\n\\n'; while kill -0 $PPID; do sleep 0.1; done) 2>/dev/null"
    script += ' | "$@" >said 2>&1 & exec head -n 5 said'
    return ["sh", "-c", script, "sh", *leak.command]


@leaks("c++", "python-large")
def test_in_a_command_that_is_still_running(cbpfprof, leak):
    command = ["--heap", "--", *still_running(cbpfprof.folder, leak)]
    summary = on_terminal(cbpfprof, *command, prefix=leak.prefix)
    assert re.search(rf"function that .*\n.*%  {leak.function}\n", summary), summary
    assert "warning" not in summary
    if leak.command[0] == PYTHON:
        assert (
            re.search(r"line of the program.*\n.*%  (\w+) \(leaky.py:\d+\)", summary)[1]
            == (leak.command[2])
        )
    assert_evident(cbpfprof, "cbpfprof.pb.gz", leak, 4)


@leaks("c")
def test_in_a_running_process(cbpfprof, leak, spawn, tmp_path):
    libraries = own_libraries(leak.command[0], tmp_path)
    service = spawn(*leak.prefix, libraries, *leak.command).at_gate()
    with cbpfprof.recording("--heap", "-p", service.pid) as run:
        serve(service, 4)
    assert_evident(cbpfprof, run.path, leak, 4)


@leaks()
def test_in_an_agents_history(cbpfprof, leak, spawn, go, tmp_path):
    sampler = [] if leak.is_go else with_sampler(tmp_path)
    service = spawn(*leak.prefix, *sampler, *leak.command).at_gate()
    before, after = tmp_path / "before.pb.gz", tmp_path / "after.pb.gz"
    flags = ["--collect", "cpu,heap", "--store", "store", "--listen", "127.0.0.1:0"]
    with Agent(tmp_path, *flags, "--interval", "200ms", "-p", service.pid) as agent:
        if sampler:
            agent.wait_for_log(FOLLOWS)

        # A runtime's frames come a moment after the agent's first sight of its heap.
        def is_named():
            serve(service, 1)
            before.write_bytes(agent.fetch("/debug/pprof/heap"))
            return heap_samples(before).under(leak.function)

        wait_until(is_named)
        serve(service, 5)
        agent.stop()
    output_of(cbpfprof, "query", "--store", "store", "--sample-type", "inuse_space", "-o", after)
    grown = first_row(output_of(cbpfprof, "diff", before, after))
    change = re.search(rf"\+([\d.]+) MiB +\+\d+  {leak.function}$", grown)
    assert change, grown
    assert_within_chance(float(change[1]) * MIB, 5)
    top = go.run("tool", "pprof", "-top", "-symbolize=none", "-unit=MB", "-base", before, after)
    assert "Type: inuse_space" in top
    total = re.search(rf"([\d.]+)MB +[\d.]+% +{leak.function}\b", top)
    assert total, top
    assert_within_chance(float(total[1]) * MIB, 5)


@leaks()
def test_in_the_viewer(cbpfprof, leak):
    flags = ["--heap", "--", *still_running(cbpfprof.folder, leak)]
    run = cbpfprof.record(*flags, prefix=leak.prefix)
    with serving(run.path) as url, viewing(url, "chromium") as viewer:
        assert next(iter(viewer.table())) == leak.function


@long
def test_without_pythonmalloc_the_summary_names_it(cbpfprof):
    summary = on_terminal(cbpfprof, "--heap", "--", PYTHON, SCRIPT, "small", 1)
    assert "PYTHONMALLOC=malloc" in summary


@long
def test_a_python_run_gets_no_advice_that_it_does_not_need(cbpfprof):
    command = ["env", "PYTHONMALLOC=malloc", PYTHON, SCRIPT, "small", 1]
    summary = on_terminal(cbpfprof, "--heap", "--", *command)
    assert "leaky.py:" in summary
    assert "PYTHONMALLOC" not in summary and "To get the names" not in summary


@pytest.mark.parametrize(
    ("flags", "misleads"),
    [
        ("--probe ./libc.so.6:malloc", True),
        ("-e page-faults", True),
        pytest.param("--probe ./leaky:render", False, marks=long),
        pytest.param("-e context-switches", False, marks=long),
    ],
)
def test_a_way_that_cannot_find_a_leak_points_to_heap(cbpfprof, workload, flags, misleads):
    copy_libc(cbpfprof.folder)
    shutil.copy(workload("leaks/leaky.c", "-g", NO_FRAME_POINTERS), cbpfprof.folder)
    command = ["env", f"LD_LIBRARY_PATH={cbpfprof.folder}", "./leaky", 1]
    assert on_terminal(cbpfprof, *flags.split(), "--", *command).count("--heap") == misleads


def test_the_manuals_example_shows_what_a_run_does(cbpfprof, workload):
    def shape(text):
        """Without the figures, which are estimates."""
        return [re.sub(r"[\d.]+( [KMG]iB)?", "N", line).split() for line in text.splitlines()]

    shutil.copy(workload("leaks/leaky.c", "-g", NO_FRAME_POINTERS), cbpfprof.folder)
    record, *reports = (
        block
        for block in manual.blocks(ROOT / "docs/finding-a-leak.md")
        if block.text.startswith("$ ")
    )
    for block in [record, *reports]:
        (command,) = block.commands
        words = manual.simple_commands(command)[0][1:]
        shown = on_terminal(cbpfprof, *words) if block is record else output_of(cbpfprof, *words)
        for line in shape(block.text)[1:]:
            assert line in shape(shown) or line == ["N"], shown
