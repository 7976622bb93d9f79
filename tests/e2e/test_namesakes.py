"""Functions that share a name are two functions everywhere, and one matches itself in a diff."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from harness.made_profile import Frame, Line, write_profile
from harness.pprof import Profile
from harness.viewer import viewing
from harness.workloads import SOURCES

HANDLER = """
import time
def handler(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(10000):
            pass
"""
APP = """
import sys, orders, users
for module, seconds in zip((users, orders), sys.argv[1:]):
    module.handler(float(seconds))
"""
USERS, ORDERS = "handler [users.py]", "handler [orders.py]"


def run(cbpfprof, *arguments):
    result = cbpfprof.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def totals(cbpfprof, path, prefix, *flags):
    rows = json.loads(run(cbpfprof, "report", path, "--json", *flags))["rows"]
    return {row["symbol"]: row["total"] for row in rows if row["symbol"].startswith(prefix)}


def changes(cbpfprof, before, after, prefix, *flags):
    rows = json.loads(run(cbpfprof, "diff", before, after, "--json", *flags))["rows"]
    return {row["symbol"]: row["total"] for row in rows if row["symbol"].startswith(prefix)}


def handlers(path, users, orders):
    def stack(module):
        return [
            Frame([Line("handler", f"/app/{module}.py", 4, 3)]),
            Frame([Line("serve", "/app/main.py", 9, 1)]),
        ]

    samples = [(users, stack("users")), (orders, stack("orders"))]
    return write_profile(path, [sample for sample in samples if sample[0]])


def test_tables_and_trees_have_two_functions(cbpfprof, tmp_path):
    path = handlers(tmp_path / "a.pb", 30, 10)
    assert totals(cbpfprof, path, "handler") == {USERS: 30, ORDERS: 10}
    assert set(totals(cbpfprof, path, "handler", "--sort", "symbol,file")) == {"handler"}
    (serve,) = json.loads(run(cbpfprof, "report", path, "--json", "--tree"))["callees"]
    assert {node["symbol"]: node["total"] for node in serve["children"]} == {USERS: 30, ORDERS: 10}
    for name, roots in ("handler", [USERS, ORDERS]), ("andl", [USERS, ORDERS]), (ORDERS, [ORDERS]):
        tree = json.loads(run(cbpfprof, "report", path, "--json", "--callers", name))["callers"]
        assert [node["symbol"] for node in tree] == roots
    assert "10 of 40" in run(cbpfprof, "annotate", ORDERS, path, "--no-asm")
    assert "--pick 2" in cbpfprof.run("annotate", "handler", path).stderr


def test_every_graph_has_two_functions(cbpfprof, tmp_path):
    outputs = ["a.folded", "a.svg", "a.json", "a.perf", "a.html"]
    run(cbpfprof, "convert", handlers(tmp_path / "a.pb", 30, 10), *(f"-o{o}" for o in outputs))
    assert (tmp_path / "a.folded").read_text() == f"serve;{ORDERS} 10\nserve;{USERS} 30\n"
    assert re.search(r"handler \[users\.py\][^<]*75\.00%", (tmp_path / "a.svg").read_text())
    frames = json.loads((tmp_path / "a.json").read_text())["shared"]["frames"]
    assert {frame["name"] for frame in frames} == {"serve", USERS, ORDERS}
    assert totals(cbpfprof, "a.perf", "handler") == {USERS: 30, ORDERS: 10}
    with viewing(tmp_path / "a.html", "chromium") as viewer:
        assert {name: total for name, (_, total) in viewer.table().items()} == {
            "serve": "40",
            USERS: "30",
            ORDERS: "10",
        }


@pytest.mark.parametrize("flags", [[], ["--exact-names"]])
def test_all_the_time_moves_from_one_to_the_other(cbpfprof, tmp_path, flags):
    files = handlers(tmp_path / "a.pb", 400, 0), handlers(tmp_path / "b.pb", 0, 400)
    moved = changes(cbpfprof, *files, "handler", *flags)
    assert {name: row["change_percent"] for name, row in moved.items()} == {
        USERS: -100,
        ORDERS: 100,
    }
    folded = run(cbpfprof, "diff", *files, *flags, "--folded", "-")
    assert folded == f"serve;{ORDERS} 0 400\nserve;{USERS} 400 0\n"


def test_python_handlers_are_followed_into_another_checkout(cbpfprof, tmp_path):
    def record(folder, blank_lines, *seconds):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "app.py").write_text(APP)
        for name in "users.py", "orders.py":
            (tmp_path / folder / name).write_text("\n" * blank_lines + HANDLER)
        return cbpfprof.record("--", sys.executable, tmp_path / folder / "app.py", *seconds).path

    before, after = record("old", 0, 0.4, 0.1), record("new", 5, 0.1, 0.4)
    moved = changes(cbpfprof, before, after, "handler")
    assert set(moved) == {USERS, ORDERS}
    assert moved[USERS]["change_percent"] < -30 and moved[ORDERS]["change_percent"] > 30
    assert all(row["before"] and row["after"] for row in moved.values())


def build(folder, name, *flags, blank_lines=0):
    source = folder / "src"
    source.mkdir(parents=True)
    shutil.copy(SOURCES / "workload.h", folder)
    common = ["-O2", "-fno-optimize-sibling-calls", "-Wl,--build-id", *flags]
    for unit in "users", "orders", "plugin":
        text = (SOURCES / "namesakes/unit.c").read_text().replace("ENTRY", unit)
        (source / f"{unit}.c").write_text("\n" * blank_lines + text)
    (source / "main.cc").write_text(
        "\n" * blank_lines + (SOURCES / "namesakes/main.cc").read_text()
    )
    library = ["cc", *common, "-shared", "-fPIC", "plugin.c", "-o", "libplugin.so"]
    program = ["cc", *common, "main.cc", "users.c", "orders.c", "-L.", "-lplugin", "-o", name]
    for command in library, [*program, "-Wl,-rpath,$ORIGIN"]:
        subprocess.run(command, cwd=source, check=True)
    return source / name


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("-g", ["app main.cc", "main.cc:12", "main.cc:17"]),
        ("-g0", ["app", "_Z3puti", "_Z3putd"]),
        ("-fuse-ld=lld", ["app", "_Z3puti", "_Z3putd"]),
    ],
)
def test_static_functions_libraries_and_overloads(cbpfprof, tool, tmp_path, flags, names):
    if "lld" in flags:
        tool("ld.lld")
    old = build(tmp_path / "old", "app-old", flags, blank_lines=5)
    new = build(tmp_path / "new", "app", flags)
    before = cbpfprof.record("--", old, 40, 40, 40, 40, 40, 40).path
    after = cbpfprof.record("--", new, 40, 40, 40, 40, 40, 40).path

    by_caller = Counter()
    for sample in Profile(after).samples:
        for frame, caller in zip(sample.frames, sample.frames[1:], strict=False):
            if frame.name in ("step", "put"):
                by_caller[caller.name, frame.system_name] += sample.count
    expected = {
        "step [app users.c]": by_caller["users", "step"],
        "step [app orders.c]": by_caller["orders", "step"],
        "step [libplugin.so]": by_caller["plugin", "step"],
        f"step [{names[0]}]": by_caller["main", "step"],
        f"put [{names[1]}]": by_caller["main", "_Z3puti"],
        f"put [{names[2]}]": by_caller["main", "_Z3putd"],
    }
    assert totals(cbpfprof, after, ("step [", "put [")) == expected
    compared = changes(cbpfprof, before, after, ("step [", "put ["))
    assert {name: row["after"] for name, row in compared.items()} == expected
    assert all(row["before"] for row in compared.values())


def test_clang_gets_the_lines_of_one_namesake_only(cbpfprof, tmp_path):
    samples = [(30, [Frame([Line("step", "/a.c", 5, 3)], 16)])]
    samples += [(10, [Frame([Line("step", "/b.c", 9, 3)], 32)])]
    text = run(cbpfprof, "convert", write_profile(tmp_path / "a.pb", samples), "--llvm-prof", "-")
    assert text == "# left out for a hotter namesake: step [b.c], 10\nstep:30:0\n 2: 30\n"
    if reader := shutil.which("llvm-profdata") or shutil.which("llvm-profdata-14"):
        (tmp_path / "a.txt").write_text(text)
        shown = subprocess.check_output([reader, "show", "--sample", tmp_path / "a.txt"], text=True)
        assert "step: 30, 0, 1 sampled lines" in shown
