"""The manual's examples run, its settings load, and its links lead somewhere.

Each fenced block of README.md and docs/ is a test, named after its place:

  ```sh       Each line is a command. Where some start with `$ `, the rest are output.
  ```yaml     Settings of the agent, unless the first line names another file: `# values.yaml`.
  ```text     Left alone, like any other language.

A block's commands run in order at one desk (harness/desk.py), which has ./app, a Makefile, a
process named nginx and a store, and makes up the profiles and scripts that a command reads.
"""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
import yaml

from harness import manual
from harness.desk import Desk, make_world
from harness.profiler import Profiler, need_privileges
from harness.workloads import ROOT

# Examples run as root, so a command runs only if it is made of these.
PROGRAMS = {"cbpfprof", "perf", "curl", "go", "clang", "openssl", "install", "chgrp", "chmod"}
PROGRAMS |= {"jq", "head", "grep", "man", "source"}

OUTSIDE_HOST = r"(?<=://)(?!([^/@\s]*@)?(localhost|127\.0\.0\.1)(:\d+)?([/\s'\"]|$))[^/\s'\"]+"

# A command that matches is not run. Our flags and make's targets in it are still checked.
NOT_RUN = {
    r"^(sudo )?(\w+=\S+ )*make\b": "builds, tests or installs the project",
    r"^scripts/": "writes the project's sources",
    r"^(sudo )?(apt|apt-get|dpkg|setcap|sysctl)\b": "changes the host",
    r"\b(systemctl|journalctl)\b|--cgroup \S*\.(slice|service)": "needs systemd",
    r"-m guest\.run\b": "boots a guest",
    r"\b(kubectl|helm)\b": "needs a cluster",
    r"\b(skopeo|docker|podman)\b|--container\b": "needs a container engine or a registry",
    r"-e \S*\b(cycles|instructions|cache-misses)\b": "needs a hardware counter",
    r"--probe kernel:": "needs a kernel with kprobes",
    r"\b(perf (record|top|stat)|cbpfprof stat)\b(?=.* (-a|-C|--all\S*)\b|(?!.* (-p|--) ))": (
        "sees the whole host, also from inside a PID namespace"
    ),
    OUTSIDE_HOST: "names an outside host",
}

FORMATS = {
    "pprof": ".pb.gz",
    "folded": ".folded",
    "svg": ".svg",
    "html": ".html",
    "speedscope": ".json",
    "perf-script": ".perf",
    "otlp": ".otlp",
    "llvm-prof": ".llvm-prof",
}
GREETINGS = {"agent": "info: started", "view": "http://"}
SIDE_BY_SIDE = 6

BLOCKS = [block for page in manual.PAGES for block in manual.blocks(page)]
EXAMPLES = [block for block in BLOCKS if block.commands]
SETTINGS = [block for block in BLOCKS if block.language == "yaml"]


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=lambda block: block.place)


def reason_not_to_run(command):
    return next((why for pattern, why in NOT_RUN.items() if re.search(pattern, command)), None)


def is_runnable(command):
    try:
        programs = {words[0] for words in manual.simple_commands(command)}
    except ValueError:
        return False
    hides_a_target = re.search(r"`|\$\(|\bcurl (?!.*://)", command)
    return programs <= PROGRAMS and not hides_a_target


def to_run(block):
    return [line for line in block.commands if not reason_not_to_run(line) and is_runnable(line)]


def substitute(text, desk):
    """All that differs between the page and what is run, but for endings: see with_an_end()."""
    for pattern, replacement in {
        r"\bsudo (--preserve-env=\S+ )?": "",
        r"\b1234\b": str(desk.world.pid),
        r"(?<= -d )\S+|(?<=--duration )\S+|(?<=sleep )\d+|(?<=seconds=)\d+": "1",
        r"(?<=--interval )\S+": "500ms",
        r"(?<=stat -r )\d+": "2",
        r"(?=/var/lib/cbpfprof|/etc/cbpfprof|/srv/|/opt/)": str(desk.folder),
        r"(?<=chgrp -R )perf": str(os.getgid()),
    }.items():
        text = re.sub(pattern, replacement, text)
    # Go builds its pprof on first use, into a cache that the desk cannot write.
    if "go tool pprof" in text:
        built = subprocess.check_output(["go", "tool", "-n", "pprof"], text=True).strip()
        text = text.replace("go tool pprof", built)
    return text


def our_call(words):
    """The command and its own arguments, where `words` start cbpfprof."""
    words = words[1:]
    words = words[: words.index("--")] if "--" in words else words
    return (words[0], words[1:]) if words and words[0][0] != "-" else ("record", words)


def with_an_end(command):
    """What would sample until Ctrl-C gets a duration."""
    if re.search(r" (-d|--duration|--|-h|--help|-V|--version)( |$)", command):
        return command
    return re.sub(
        r"(?<!\S)cbpfprof( record| top| stat|(?= -))(?=\s|$)", r"\g<0> -d 1", command, count=1
    )


def outputs_of(name, arguments):
    """Pairs of a format and a path."""
    found = []
    for flag, path in zip(arguments, arguments[1:], strict=False):
        if flag.removeprefix("--") in FORMATS:
            found.append((flag.removeprefix("--"), path))
        elif flag in ("-o", "--output") and name != "stat":
            found += [(kind, path) for kind, ending in FORMATS.items() if path.endswith(ending)]
    has_default = name in ("record", "convert", "query", "symbolize") and not found
    return [("pprof", "cbpfprof.pb.gz")] if has_default else found


def check_profile(kind, paths, profiler):
    assert paths, f"no {kind} file was written"
    data = paths[0].read_bytes()
    if kind == "svg":
        titles = [title.text for title in ElementTree.fromstring(data).findall(".//{*}g/{*}title")]
        assert len(titles) >= 2 and all("%" in title for title in titles), titles
    elif kind == "html":
        assert re.search(rb'data-name="profile">\s*[\w+/]{200}', data)
    elif kind == "speedscope":
        assert sum(json.loads(data)["profiles"][0]["weights"]) > 0
    elif kind == "otlp":
        assert b"process.executable.name" in data and b"handle" in data
    elif kind == "llvm-prof":
        assert re.search(rb"^main:[1-9]\d*:", data, re.MULTILINE), data
    else:
        result = profiler.run("report", "--json", *paths)
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        assert report["total"] > report["lost"], f"{paths[0].name} has no samples"


def run_example(command, desk):
    command = with_an_end(substitute(command, desk))
    parts = manual.simple_commands(command)
    calls = [our_call(words) for words in parts if words[0] == "cbpfprof"]
    name, arguments = calls[-1] if calls else ("", [])
    outputs = outputs_of(name, arguments)
    words = [word for part in parts for word in part]
    inputs = list(words)
    for _, path in outputs:
        if path in inputs:
            inputs.remove(path)
        if path not in inputs:
            (desk.folder / path).unlink(missing_ok=True)
    if name in ("report", "annotate") and not any("." in word for word in arguments):
        inputs.append("cbpfprof.pb.gz")
    if words[0] == "perf" and words[1] in ("script", "report", "annotate"):
        inputs.append("perf.data")
    for word in inputs:
        desk.provide(word)

    if name in GREETINGS:
        desk.serve(command, GREETINGS[name])
        return
    stdout = desk.run(command.replace("curl ", "curl --fail-with-body "))
    if ">" in words:
        stdout = (desk.folder / words[words.index(">") + 1]).read_bytes()
    if name in ("report", "annotate", "diff", "top", "stat", "list", "funcs", "doctor"):
        assert stdout, f"{command}\nprinted nothing"
    (desk.folder / "-").write_bytes(stdout)
    for kind, path in outputs:
        check_profile(
            kind, sorted(desk.folder.glob(re.sub("(%.)+", "*", path))), Profiler(desk.folder)
        )


def run_block(block, world, folder):
    named = {word for line in to_run(block) for word in line.split()}
    for program in named & (PROGRAMS - {"cbpfprof", "source"} | {"python3", "php", "node", "java"}):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    with Desk(world, folder) as desk:
        for command in to_run(block):
            run_example(command, desk)
        desk.interrupt_services()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    need_privileges()
    with make_world(tmp_path_factory.mktemp("world")) as made:
        yield made


@pytest.fixture(scope="module")
def runs(request, world, tmp_path_factory):
    """Examples mostly wait, so all that were selected start now, and each test awaits its own."""
    items = [item for item in request.session.items if "runs" in item.fixturenames]
    blocks = [item.callspec.params["block"] for item in items if item.module is request.module]
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        yield {b: pool.submit(run_block, b, world, tmp_path_factory.mktemp("desk")) for b in blocks}
        pool.shutdown(cancel_futures=True)


@each([block for block in EXAMPLES if to_run(block)])
def test_the_example_runs(block, runs):
    runs[block].result()


def check_without_running(command, cbpfprof):
    assert reason_not_to_run(command) or is_runnable(command), (
        f"`{command}` is neither run nor listed. If the block is no shell example, start it with "
        f"```text, or put `$ ` before its commands. If the command is harmless as root, add its "
        f"program to PROGRAMS in {__file__}. Otherwise add it to NOT_RUN there, with the reason."
    )
    targets = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("mk/*.mk")])
    for words in manual.simple_commands(command):
        if words[0] != "cbpfprof" and "--" in words:
            words = words[words.index("--") + 1 :]
        if words[0] == "cbpfprof":
            name, arguments = our_call(words)
            result = cbpfprof.run(name, *(w for w in arguments if w != "--version"), "--help")
            assert result.returncode == 0, f"{command}\n{result.stderr}"
        elif words[0].startswith("scripts/"):
            assert (ROOT / words[0]).exists(), command
        elif words[0] == "make" and reason_not_to_run(command):
            for target in filter(re.compile(r"[a-z][\w-]*").fullmatch, words[1:]):
                assert re.search(rf"^{target}:", targets, re.MULTILINE), f"no target {target}"


@each(EXAMPLES)
def test_each_command_is_run_or_listed_and_its_flags_parse(block, cbpfprof):
    for command in block.commands:
        check_without_running(command, cbpfprof)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("rm -r build", "neither run nor listed"),
        ("cbpfprof report | tee out", "neither run nor listed"),
        ("cbpfprof -e cycles --frequency 9", "unknown flag --frequency"),
        ("kubectl exec POD -- cbpfprof query --since -1h", "unknown flag --since"),
        ("cbpfprof agent --push-otlp http://collector --keep 7d", "unknown flag --keep"),
        ("make tset", "no target tset"),
    ],
)
def test_a_wrong_example_is_caught(command, complaint, cbpfprof):
    with pytest.raises(AssertionError, match=complaint):
        check_without_running(command, cbpfprof)


def test_nothing_that_reaches_beyond_the_tests_is_run():
    for command in [
        "curl http://node:7071/metrics",
        "curl http://localhost.example.com/",
        "curl http://localhost:x@node/",
        "perf record -a -- sleep 1",
        "perf top",
        "cbpfprof stat -d 1",
    ]:
        assert reason_not_to_run(command), command
    assert not reason_not_to_run("curl http://x:TOKEN@127.0.0.1:7071/metrics")


@each(SETTINGS)
def test_the_settings_load(block, request, tmp_path):
    assert isinstance(yaml.safe_load(block.text), dict)
    if re.match(r"# \S+\.ya?ml", block.text):
        return
    with Desk(request.getfixturevalue("world"), tmp_path) as desk:
        text = re.sub(OUTSIDE_HOST, "127.0.0.1", substitute(block.text, desk))
        (tmp_path / "agent.yaml").write_text(text)
        (tmp_path / "etc/cbpfprof/token").write_text("secret")
        desk.serve("cbpfprof agent --config agent.yaml", GREETINGS["agent"])
        desk.interrupt_services()


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{link}: no such file"
        assert not anchor or anchor in manual.anchors(target), f"{link}: no such heading"


def test_the_sources_point_at_pages_that_exist():
    folders = [ROOT / name for name in ("userspace", "bpf", "deploy", "scripts", "mk")]
    found = subprocess.check_output(["grep", "-rhoIE", r"\bdocs/[a-z/-]+\.md", *folders], text=True)
    assert [page for page in found.split() if not (ROOT / page).exists()] == []
