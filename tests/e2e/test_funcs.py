"""`funcs`, the names that --probe takes, and the histogram of an argument."""

import json
import os
import shutil
import subprocess

import pytest

from harness.cgroups import new_container_id, own_cgroups

UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []


@pytest.fixture
def names(workload, tmp_path):
    shutil.copy(workload("names.cc", "-g"), tmp_path)
    return "./names"


def funcs(cbpfprof, *arguments, **options):
    result = cbpfprof.run("funcs", *arguments, prefix=UNPRIVILEGED, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def report(cbpfprof, *arguments):
    result = cbpfprof.run("report", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def probe(cbpfprof, *arguments):
    """The report on the run, and its warnings."""
    result = cbpfprof.run("record", "--probe", *arguments)
    assert result.returncode == 0, result.stderr
    return report(cbpfprof, "--sample-type", "hits"), result.stderr


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def test_funcs_lists_entries_by_their_readable_names(cbpfprof, names, tmp_path):
    puts = ["mem::put(char const*, long)", "mem::put(int)"]
    assert funcs(cbpfprof, names, "^mem::put$") == funcs(cbpfprof, names, "_ZN3mem3put") == puts
    assert funcs(cbpfprof, names, "put(int)") == puts[1:]
    everything = funcs(cbpfprof, names)
    assert {"main", "plain", "nickname", "copied"} <= set(everything)
    assert not {"copied.cold", "picked", "puts"} & set(everything)
    assert len(everything) == len(set(everything))
    assert funcs(cbpfprof, "-m", names, "picked")[0].endswith("picked  [IFUNC]")

    shutil.copy(tmp_path / names, tmp_path / "elsewhere")
    by_path = funcs(cbpfprof, "elsewhere", cwd="/", env={"PATH": f"{tmp_path}:/usr/bin"})
    assert by_path == everything


def test_offsets_are_those_of_objdump(cbpfprof, workload, tool):
    program = workload("names.cc", "-no-pie")
    offset, symbol, _ = funcs(cbpfprof, "--mangled", program, "mem::take")[0].split()
    listing = subprocess.check_output([tool("objdump"), "-dF", program], text=True)
    assert f"<{symbol}> (File Offset: {int(offset, 16):#x}):" in listing


@pytest.mark.parametrize(
    "restore",
    [
        "objcopy --add-gnu-debuglink=kept.debug names",
        "xz kept.debug; objcopy --add-section .gnu_debugdata=kept.debug.xz names",
    ],
)
def test_a_stripped_file_is_listed_from_its_debug_data(cbpfprof, names, tmp_path, tool, restore):
    tool("xz")
    before = funcs(cbpfprof, "-m", names)
    shell(tmp_path, "objcopy --only-keep-debug names kept.debug; strip names")
    assert "is stripped" in cbpfprof.run("funcs", names, "take").stderr
    assert "holds no code" in cbpfprof.run("funcs", "kept.debug").stderr
    shell(tmp_path, restore)
    assert funcs(cbpfprof, "-m", names) == before


def test_a_go_program_is_listed_from_its_table(cbpfprof, tool):
    assert funcs(cbpfprof, tool("go"), r"^runtime\.mallocgc$") == ["runtime.mallocgc"]


def test_libraries_go_by_short_names_and_the_kernel_by_its_own(cbpfprof):
    assert funcs(cbpfprof, "libc", "^malloc$") == funcs(cbpfprof, "c", "^malloc$") == ["malloc"]
    assert funcs(cbpfprof, "kernel", "vfs_read$")[-1] == "vfs_read"


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--probe", "./names:mem::tkae"], 1, "nearest: 'mem::take'"),
        (["--probe", "./names:take"], 1, "nearest: 'mem::take'"),
        (["--probe", "./names:mem::take(int)"], 1, "nearest: 'mem::take(long)'"),
        (["--probe", "./names:mem::put"], 1, "'mem::put(char const*, long)', 'mem::put(int)'; ch"),
        (["--probe", "./names:mem::folded"], 1, "was inlined"),
        (["--probe", "./names:picked"], 1, "is an IFUNC"),
        (["--probe", "./names:copied.cold"], 1, "is a cold part"),
        (["--probe", "kernel:vfs_raed"], 1, "nearest: 'vfs_read'"),
        (["--probe", "./text:main"], 1, "not an ELF file"),
        (["--probe", "./fifo:main"], 1, "not a regular file"),
        (["--probe", "./foreign:main"], 1, "its code is for RISC-V"),
        (["--probe", "nowhere:main"], 1, "nowhere: no such file, program in PATH or library"),
        (["--probe", "mem::take"], 2, "expected FILE:SYMBOL"),
        (["--probe", "./names:"], 2, "expected FILE:SYMBOL"),
        (["--probe", "./names:main", "--probe", "./names:plain"], 2, "only one function"),
        (["--probe", "./names:main", "--arg", "0"], 2, "from 1 to"),
        (["--probe", "./names:main", "-F", "9"], 2, "cannot go with -F"),
        (["--probe", "./names:main", "--idle"], 2, "cannot go with --idle"),
        (["--arg", "1"], 2, "--arg needs --probe"),
    ],
)
def test_mistakes_get_one_line_before_the_command_runs(
    cbpfprof, names, tmp_path, flags, status, cause
):
    image = (tmp_path / names).read_bytes()
    (tmp_path / "foreign").write_bytes(image[:18] + b"\xf3\0" + image[20:])
    (tmp_path / "text").write_text("#!/bin/sh\n" * 20)
    os.mkfifo(tmp_path / "fifo")
    result = cbpfprof.run("record", *flags, "--", "echo", "ran")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("symbol", "hits", "warning"),
    [
        ("mem::put(char const *,long)", 2, ""),
        ("_ZN3mem3putEi", 1, ""),
        ("mem::Pool::Pool", 2, ""),
        ("mem::Pool::~Pool", 2, "`delete` calls"),
        ("copied", 2, "may have dropped or moved"),
        ("split", 1, "go straight to split.part.0"),
    ],
)
def test_each_call_counts_once(cbpfprof, names, privileged, tmp_path, symbol, hits, warning):
    program = (tmp_path / names).rename(tmp_path / "a:b")
    result, warnings = probe(cbpfprof, f"{program}:{symbol}", "--arg", 1, "--", program)
    assert result["total"] == hits and warning in warnings


def test_the_default_version_is_probed_unless_another_is_named(cbpfprof, privileged, tmp_path):
    (tmp_path / "v.c").write_text(
        '__attribute__((symver("f@@V2"))) void new(void) {}\n'
        '__attribute__((symver("f@V1"))) void old(void) { new(); }\n'
    )
    (tmp_path / "v.map").write_text("V1 { global: f; local: *; }; V2 { global: f; } V1;")
    (tmp_path / "m.c").write_text(
        '__asm__(".symver g,f@V1"); void f(void), g(void); int main(void) { f(); f(); g(); }'
    )
    shell(tmp_path, "gcc -s -shared -fPIC v.c -Wl,--version-script=v.map -o libv.so")
    shell(tmp_path, "gcc m.c ./libv.so -o m")
    assert sorted(funcs(cbpfprof, "libv.so")) == ["f", "f@V1"]
    result, warnings = probe(cbpfprof, "libv.so:f", "--", "./m")
    assert result["total"] == 3 and "f@V1 is not probed" in warnings
    assert probe(cbpfprof, "libv.so:f@V1", "--", "./m")[0]["total"] == 1


def test_few_values_are_drawn_exactly(cbpfprof, names, privileged):
    result, _ = probe(cbpfprof, f"{names}:mem::take", "--arg", 1, "--", names)
    assert result["histogram"]["buckets"] == [
        {"low": 24, "high": 24, "count": 30, "sum": 720},
        {"low": 5000, "high": 5000, "count": 10, "sum": 50000},
    ]
    lines = cbpfprof.run("report", "--sample-type", "arg").stdout.splitlines()
    assert lines[2] == "arg: 40 hits, sum 50720, mean 1268.0"
    assert lines[4].split() == ["24", "30", "75.00%", "720", "#" * 40]
    assert lines[5].split() == ["5000", "10", "25.00%", "50000", "#" * 14]
    assert report(cbpfprof, "--label", "arg=5000", "--sample-type", "hits")["total"] == 10
    assert report(cbpfprof, "--histogram", "pid")["histogram"]["count"] == 40
    assert "no sample has a number" in cbpfprof.run("report", "--histogram", "comm").stderr


def test_many_values_are_drawn_by_powers_of_two(cbpfprof, names, privileged):
    histogram = probe(cbpfprof, f"{names}:nickname", "--arg", 1, "--", names)[0]["histogram"]
    ranges = [(-3, -2), (-1, -1), (0, 0)] + [(2**i, 2 ** (i + 1) - 1) for i in range(7)]
    assert [(bucket["low"], bucket["high"]) for bucket in histogram["buckets"]] == ranges
    for bucket in histogram["buckets"]:
        values = [i for i in range(-2, 100) if bucket["low"] <= i <= bucket["high"]]
        assert (bucket["count"], bucket["sum"]) == (len(values), sum(values))


@pytest.mark.parametrize("way", ["pid", "container", "cgroup", "proc"])
def test_a_file_is_found_in_its_container(cbpfprof, workload, spawn, privileged, tmp_path, way):
    root, identity = tmp_path / "root", new_container_id()
    (root / "bin").mkdir(parents=True)
    shutil.copy(workload("names.cc", "-static"), root / "bin/inside")
    (root / "link").symlink_to("/bin/inside")
    (root / "escape").symlink_to(workload("names.cc", "-g"))
    with own_cgroups() as cgroups:
        enter = [*cgroups.prefix(f"docker-{identity}.scope"), "unshare", "-m", "chroot", root]
        target = spawn(*enter, "/bin/inside", "wait").at_gate()
        try:
            file, *flags = {
                "pid": ["/bin/inside", "-p", target.pid],
                "container": ["inside", "--container", identity[:12]],
                "cgroup": ["/link", "--cgroup", cgroups.top],
                "proc": [f"/proc/{target.pid}/root/link", "-p", target.pid],
            }[way]
            outside = f"/proc/{target.pid}/root/escape" if way == "proc" else "/escape"
            refused = cbpfprof.run("record", "--probe", f"{outside}:main", *flags, "--", "true")
            assert f"/escape in the root of PID {target.pid}: No such file" in refused.stderr

            gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
            command = cbpfprof.command("record", "--probe", f"{file}:mem::take", *flags, *gate)
            recorder = spawn(*command, cwd=tmp_path).at_gate()
            target.release()
            target.at_gate()
            recorder.finish()
        finally:
            target.stop()
    callers = report(cbpfprof, "--callers", "mem::take")["callers"][0]["children"]
    assert [(node["symbol"], node["total"]) for node in callers] == [("main", 40)]
