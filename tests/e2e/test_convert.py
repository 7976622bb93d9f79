"""convert: every readable format in, and our files in other people's readers."""

import gzip
import re
import shutil
import subprocess
from collections import Counter

import pytest

from harness.speedscope import open_in_speedscope
from harness.workloads import ROOT

DATA = ROOT.parent / "shared/data"
FOLDED = "main;parse;é😀 3\nmain;run 5\n"
PERF = """\
web app 7/8 [001] 100.000000: 1000 cpu-clock:
\tffffffff81000010 do_read+0x10 ([kernel.kallsyms])
\t4011 parse(char*, int)+0x1 (inlined)
\t4011 main+0x11 (/opt/web (deleted))

web app 7/9 [000] 100.250000: 3000 cpu-clock:
\t4020 main+0x20 (/opt/web (deleted))

dd 11/11 [000] 101.500000: 1000 cpu-clock:
\t500 copy (/bin/dd)

web app 7/8 [003] 102.000000: 1000 cpu-clock:
\tffffffff81000010 do_read+0x10 ([kernel.kallsyms])
\t4011 parse(char*, int)+0x1 (inlined)
\t4011 main+0x11 (/opt/web (deleted))

"""
PERF_FOLDED = "dd;copy 1\nweb app;main 1\nweb app;main;parse(char*, int);do_read 2\n"


@pytest.fixture
def convert(cbpfprof, tmp_path):
    (tmp_path / "a.folded").write_text(FOLDED)
    (tmp_path / "a.perf").write_text(PERF)

    def run(*arguments, **options):
        result = cbpfprof.run("convert", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result

    return run


def counts(folded):
    stacks = Counter()
    for line in folded.splitlines():
        stack, count = line.rsplit(" ", 1)
        stacks[stack] += int(count)
    return stacks


def times(perf_script):
    return re.findall(r"^\S+ \d+/(\d+) \[(\d+)\] ([\d.]+):", perf_script, re.M)


def shared(*patterns):
    paths = sorted(path for pattern in patterns for path in DATA.glob(pattern))
    missing = pytest.param(None, marks=pytest.mark.skip(reason=f"{DATA} does not exist"))
    return [pytest.param(path, id=path.name) for path in paths] or [missing]


@pytest.fixture(scope="module")
def go_pprof():
    go = shutil.which("go") or pytest.skip("go is not installed")

    def run(*arguments):
        command = [go, "tool", "pprof", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return run


def raw_totals(raw):
    rows = re.findall(r"^((?: +-?\d+)+): ", raw.split("\nLocations")[0], re.M)
    return [sum(map(int, column)) for column in zip(*map(str.split, rows), strict=True)]


def zstd(text):
    if not shutil.which("zstd"):
        pytest.skip("zstd is not installed")
    return subprocess.run(["zstd"], input=text.encode(), capture_output=True, check=True).stdout


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf16be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "comments": lambda text: ("# a 1\n" + text.replace("\n", "\n# b;c 2\n")).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": zstd,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_people_save_it_reads_like_clean_text(convert, form):
    for text, expected in (FOLDED, FOLDED), (PERF, PERF_FOLDED):
        result = convert("-", "--folded", "-", input=SAVED_AS[form](text), stdin=None, text=False)
        assert result.stdout.decode() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no samples"),
        (b"# nothing\n\n", "has no samples"),
        (b"<html>\n<body>\n", "does not start like a profile"),
        (b"PERFILE2h" + bytes(95), "bad perf.data: its header lists no events"),
        (b"a;b 1\n\na;", "line 3: it does not end in a space and a count"),
        (b"stack,count\na;b 1\n", "line 1: it does not end in a space and a count"),
        (b"a 99999999999999999999\n", "line 1: a count is too large"),
        (b"a;" * 70000 + b"a 1\n", "line 1: more than the limit of 65536 frames"),
        (b"a" * 70000 + b" 1\n", "line 1: a name is longer than the limit"),
        (PERF[:-25].encode(), "line 15: the file ends inside this frame"),
        (PERF.encode() + b"what is this\n", "line 17: it is neither"),
        (b"\xff\xfea\0\0\xdc", "UTF-16 text is not valid at byte 4"),
        (FOLDED.encode("utf-16")[:-1], "UTF-16 text is cut short at byte"),
        (gzip.compress(PERF.encode())[:-20], "cut short at byte"),
        (gzip.compress(b"a 1\n" * (1 << 18)) * 100, "decompression bomb"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(cbpfprof, tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    result = cbpfprof.run("convert", "bad", "-o", "out.folded")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and line.startswith("cbpfprof: bad") and cause in line
    assert not (tmp_path / "out.folded").exists()


def test_fractions_keep_their_shares(convert):
    result = convert("-", "--folded", "-", input="a 2\nb 0.25\n", stdin=None)
    assert result.stdout == "a 2000\nb 250\n" and "thousandths" in result.stderr


def test_a_sum_keeps_the_types_that_every_file_has(convert):
    convert("a.perf", "-o", "a.pb.gz")
    for inputs in ("a.pb.gz", "a.folded"), ("a.folded", "a.pb.gz"):
        assert "only samples/count" in convert(*inputs, "--pprof", "sum.pb.gz").stderr
        assert counts(convert("sum.pb.gz", "--folded", "-").stdout) == counts(FOLDED + PERF_FOLDED)


def test_different_measurements_are_not_added(convert, cbpfprof, tmp_path):
    (tmp_path / "b.perf").write_text(PERF.replace("cpu-clock", "page-faults"))
    result = cbpfprof.run("convert", "a.perf", "a.folded", "b.perf", "--folded", "-")
    assert result.returncode == 1 and not result.stdout
    assert "page-faults/count" in result.stderr and "cpu/nanoseconds" in result.stderr


def test_events_of_one_file_stay_apart(convert, tmp_path):
    (tmp_path / "b.perf").write_text(PERF + "dd 11 103.0: 7 faults:u:\n\t500 copy (/bin/dd)\n")
    convert("b.perf", "-o", "c.linux-perf.txt")
    for path in "b.perf", "c.linux-perf.txt":
        assert counts(convert(path, "--folded", "-").stdout).total() == 6000
        assert convert(path, "--sample-type", "faults:u", "--folded", "-").stdout == "dd;copy 7\n"


def test_a_timeline_survives_pprof_filters_and_sums(convert, go_pprof, tmp_path):
    first, last = ("8", "001", "1.000000"), ("8", "003", "3.000000")
    convert("a.perf", "-o", "a.pb.gz")
    assert raw_totals(go_pprof("-raw", tmp_path / "a.pb.gz")) == [4, 6000]
    whole = times(convert("a.pb.gz", "--perf-script", "-").stdout)
    assert whole == [first, ("9", "000", "1.250000"), ("11", "000", "2.500000"), last]
    both = convert("a.pb.gz", "a.perf", "--focus", "do_read", "--perf-script", "-").stdout
    assert times(both) == [first, first, last, last]


def test_made_up_times_are_declared_and_not_read_back(convert):
    result = convert("a.folded", "--perf-script", "-")
    assert len(times(result.stdout)) == 8 and "made up" in result.stderr
    assert "made up" in convert("-", "-o", "b.perf", input=result.stdout, stdin=None).stderr


def test_rewrite_flags_apply(convert):
    result = convert("a.perf", "--no-inline", "--pid", "7", "--folded", "-")
    assert result.stdout == "web app;main 1\nweb app;main;do_read 2\n"


def test_speedscope_opens_our_files(convert, tmp_path):
    hostile = '<b>"\\\x1b[2J'
    (tmp_path / "b.folded").write_text(f"{FOLDED}{hostile} 1\n")
    convert("b.folded", "-o", "b.speedscope.json")
    (profile,) = open_in_speedscope(tmp_path / "b.speedscope.json")
    assert profile["total"] == 9
    assert set(profile["names"]) == {"main", "parse", "é😀", "run", hostile}

    convert("a.perf", "-o", "a.speedscope.json", "-o", "a.linux-perf.txt")
    threads = open_in_speedscope(tmp_path / "a.speedscope.json")
    totals = {thread["name"]: thread["total"] for thread in threads}
    assert totals == {"web app (8)": 2, "web app (9)": 1, "dd (11)": 1}
    threads = open_in_speedscope(tmp_path / "a.linux-perf.txt")
    assert len(threads) == 3 and any("parse(char*, int)" in each["names"] for each in threads)


@pytest.mark.parametrize("flags", [["-g"], []], ids=["call-graph", "flat"])
def test_real_perf_script_output_is_read(convert, tool, workload, tmp_path, flags):
    perf = tool("perf")
    record = [perf, "record", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "-F", "499", *flags]
    record += [workload("split"), "2"]
    if subprocess.run(record, cwd=tmp_path, capture_output=True, timeout=60).returncode:
        pytest.skip("perf cannot record here")
    for fields in [], ["--header", "-F", "+pid", "--ns", "--show-mmap-events"]:
        script = [perf, "script", "-i", "perf.data", *fields]
        text = subprocess.check_output(script, cwd=tmp_path, text=True)
        stacks = counts(convert("-", "--folded", "-", input=text, stdin=None).stdout)
        assert stacks.total() == len(re.findall(r" \d+ +cpu-clock:u:", text)) > 10
        assert all(stack.startswith("split;") for stack in stacks)
        assert sum(n for stack, n in stacks.items() if "sixty" in stack) == text.count(" sixty+")


@pytest.mark.parametrize("path", shared("*.pb.gz", "*.pprof", "*.prof"))
def test_public_pprof_keeps_totals_and_names(convert, go_pprof, tmp_path, path):
    convert(path, "-o", "out.pb.gz", "-o", "out.json", "-o", "out.perf", "-o", "out.folded")
    theirs, ours = (go_pprof("-raw", "-symbolize=none", p) for p in (path, tmp_path / "out.pb.gz"))
    assert raw_totals(ours) == raw_totals(theirs) != []
    names = [set(re.findall(r"(\S+) \S*:\d+(?::\d+)? s=", raw)) for raw in (theirs, ours)]
    assert names[0] == names[1]
    assert counts((tmp_path / "out.folded").read_text()).total() in raw_totals(theirs)


@pytest.mark.parametrize("path", shared("*.folded"))
def test_public_folded_keeps_its_stacks(convert, path):
    convert(path, "-o", "out.pb.gz")
    expected = counts(re.sub(r"_\[[kji]\]", "", path.read_text()))
    assert counts(convert("out.pb.gz", "--folded", "-").stdout) == expected


@pytest.mark.parametrize("path", shared("*.txt"))
def test_public_perf_script_keeps_its_samples(convert, path):
    stacks = counts(convert(path, "--folded", "-").stdout)
    assert stacks.total() == len(re.findall(r"^[^#\s]", path.read_text(), re.M))
    convert(path, "-o", "out.perf")
    assert counts(convert("out.perf", "--folded", "-").stdout) == stacks

    twin = path.with_suffix(".folded")
    if twin.exists():
        weight = ["--sample-type", "cpu"] if "dd" in path.name else []
        # stackcollapse-perf.pl drops a last sample that no empty line follows.
        ended = path.read_text().rpartition("\n\n")[0]
        ours = convert("-", *weight, "--folded", "-", input=ended, stdin=None).stdout
        without_arguments = re.sub(r"\([^;\n]*(?=;| \d+$)|[\"']", "", ours, flags=re.M)
        assert counts(without_arguments) == counts(re.sub(r"_\[[kj]\]", "", twin.read_text()))
