"""Files that the installed perf records, against perf's own reading of them."""

import gzip
import json
import os
import re
import shutil
import struct
import subprocess
from collections import Counter

import pytest

from harness.processes import TIMEOUT_S
from harness.workloads import NO_FRAME_POINTERS

pytestmark = pytest.mark.usefixtures("privileged")

CLOCK = ["-e", "cpu-clock", "-F", "997"]
DWARF = ["--call-graph", "dwarf"]
FORMS = {
    "flat": CLOCK,
    "frame-pointers": [*CLOCK, "-g"],
    "dwarf": [*CLOCK, *DWARF],
    "zstd": [*CLOCK, *DWARF, "-z"],
    "pipe": [*CLOCK, *DWARF, "-o", "-"],
    "zstd-pipe": [*CLOCK, "-g", "-z", "-o", "-"],
    "ids-in-mappings": [*CLOCK, *DWARF, "--buildid-mmap", "-k", "mono"],
    "two-events": ["-e", "cpu-clock/freq=997/,page-faults/period=1/", "-g", "-d", "--sample-cpu"],
    "group": ["-e", "{cpu-clock,page-faults}:S", "-F", "997", "-g"],
}
ANOTHER_BUILD = ["-Dsixty=wrong", "-O1"]  # a build ID leaves out the symbols' names
NOBODY = 65534


class Desk:
    """A folder with its own build-ID cache, and a copy of the workload as ./app."""

    def __init__(self, perf, cbpfprof):
        self.perf, self.cbpfprof, self.folder = perf, cbpfprof, cbpfprof.folder
        self.data, self.app = self.folder / "perf.data", self.folder / "app"
        self.env = os.environ | {"HOME": str(self.folder)}
        self.prefix = []

    def run_perf(self, *arguments):
        command = [*self.prefix, self.perf, *arguments]
        options = {"cwd": self.folder, "env": self.env, "timeout": TIMEOUT_S}
        return subprocess.run(command, capture_output=True, check=False, **options)

    def record(self, *flags, command=("./app", "1")):
        """-N, since perf would link the system's libraries into its cache."""
        flags = ["--no-bpf-event", "-N", "-o", "perf.data", *flags]
        result = self.run_perf("record", *flags, "--", *command)
        if result.returncode:
            pytest.skip(f"perf cannot record here: {result.stderr[:200]}")
        if "-" in flags:
            self.data.write_bytes(result.stdout)

    def perf_totals(self, key):
        """By event, the sum of the periods for each value of the sort key."""
        flags = ["--stdio", "--no-children", "--no-inline", "--no-group", "-g", "none", "-t", "\t"]
        text = self.run_perf("report", "-i", "perf.data", *flags, "-F", f"period,{key}").stdout
        events = {}
        for part in text.decode().split("# Samples: ")[1:]:
            totals = Counter()
            for period, value in re.findall(r"^ *(\d+) *\t(?:\[.\] )?(.*?) *$", part, re.M):
                totals[value] += int(period)
            if totals:
                events[re.search("of events? '(.*)'", part)[1]] = totals
        return events

    def run(self, *arguments, **options):
        result = self.cbpfprof.run(*arguments, env=self.env, prefix=self.prefix, **options)
        assert result.returncode == 0, result.stderr
        self.warnings = result.stderr
        return result.stdout

    def report(self, *flags, source="perf.data", **options):
        return json.loads(self.run("report", source, "--json", "--no-inline", *flags, **options))

    def rows(self, key, *flags, **options):
        rows = self.report("--sort", key, *flags, **options)["rows"]
        return Counter({row[key]: row["self"] for row in rows if row["self"]})

    def stacks(self, source="perf.data", **options):
        lines = self.run("convert", source, "--no-inline", "--folded", "-", **options).splitlines()
        return Counter({stack: int(n) for stack, n in (line.rsplit(" ", 1) for line in lines)})

    def share(self, part):
        stacks = self.stacks()
        return sum(n for stack, n in stacks.items() if part in stack) / stacks.total()


@pytest.fixture
def desk(tool, cbpfprof, workload):
    desk = Desk(tool("perf"), cbpfprof)
    shutil.copy(workload("split"), desk.app)
    return desk


@pytest.mark.parametrize("form", FORMS)
def test_totals_are_those_of_perf_report(desk, form):
    """A group that carries its counters is not inherited, so the shell becomes the last app."""
    desk.record(*FORMS[form], command=["sh", "-c", "./app 1 & exec ./app 1"])
    by_name, by_file = desk.perf_totals("comm"), desk.perf_totals("dso")

    assert len(by_name) == 1 + (form in ("two-events", "group"))
    for event in by_name:
        chosen = ["--sample-type", event if len(by_name) > 1 else "cpu"]
        assert desk.rows("comm", *chosen) == by_name[event]
        assert desk.rows("dso", *chosen)["app"] == by_file[event]["app"]
    assert "no names" not in desk.warnings and "cut short" not in desk.warnings
    if form != "flat":
        assert desk.share("main;sixty") == pytest.approx(0.6, abs=0.15)


def test_labels_types_and_times_are_those_of_the_text(desk):
    desk.record(*FORMS["two-events"])
    script = desk.run_perf("script", "-F", "comm,pid,tid,cpu,time,period,event,ip,sym,dso", "--ns")
    (desk.folder / "text").write_bytes(script.stdout)

    def headers(source):
        text = desk.run("convert", source, "--perf-script", "-")
        return sorted(re.findall(r"^\S.*", text, re.M))

    assert len(headers("perf.data")) > 50
    assert headers("perf.data") == headers("text")
    for event in desk.perf_totals("comm"):
        ours, texts = (
            desk.report("--sort", "pid,thread,comm,event", "--sample-type", event, source=source)
            for source in ("perf.data", "text")
        )
        ours.pop("has_uncounted_loss", None)  # this text does not show losses
        assert ours | {"truncated": 0} == texts


def test_kernel_frames_have_perfs_names(desk):
    desk.record("-e", "page-faults:k", "-c", "1", "-g", "-z")
    (expected,) = desk.perf_totals("sym").values()
    name = expected.most_common(1)[0][0]

    assert desk.rows("symbol")[name] == expected[name]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([*DWARF, "--user-callchains"], r"app;.+;\[truncated\];[^;]+"),
        (["-g", "--kernel-callchains"], r"app;\[truncated\];.+"),
        (["--call-graph", "fp,1"], r"app;\[truncated\];[^;]+"),
    ],
    ids=["user", "kernel", "depth"],
)
def test_callers_that_perf_left_out_are_marked(desk, flags, expected):
    """A context switch is sampled in the kernel, many calls below the system call."""
    shutil.copy("/bin/sleep", desk.app)
    desk.record("-e", "context-switches", "-c", "1", *flags, command=["./app", "0.05"])

    assert any(re.fullmatch(expected, stack) for stack in desk.stacks())
    assert desk.share("[truncated]") == 1


def test_copies_give_whole_stacks_without_frame_pointers(desk, workload):
    """More copies come at once than can wait for their tables."""
    shutil.copy(workload("split", NO_FRAME_POINTERS), desk.app)
    desk.record("-e", "cpu-clock:u", "-F", "9973", *DWARF, "-m", "64M", command=["./app", "5"])
    report = desk.report()

    assert report["total"] > 2500
    assert report["truncated"] < 0.01 * report["total"]
    assert desk.share(";main;") > 0.98


def test_frame_pointers_that_reach_the_entry_give_whole_stacks(desk, tool):
    loop = "for i := 1; i < 3e8; i++ { if i*i == 2 { println() } }"  # the call gives it a frame
    (desk.folder / "main.go").write_text(f"package main\nfunc main() {{ {loop} }}")
    subprocess.run([tool("go"), "build", "-o", "spin", "main.go"], cwd=desk.folder, check=True)
    desk.record(*CLOCK, "-g", command=["./spin"])

    assert desk.share("spin;runtime.goexit;") > 0.7


def test_a_process_that_ran_before_perf_is_named(desk, spawn):
    app = spawn(desk.app, 100)
    desk.record(*CLOCK, *DWARF, "-z", "-p", str(app.pid), command=["sleep", "0.3"])

    assert desk.share("app;_start;") > 0.95


@pytest.mark.parametrize("form", ["dwarf", "zstd-pipe"])
def test_stdin_and_a_packed_file_give_the_same(desk, spawn, form):
    desk.record(*FORMS[form])
    (desk.folder / "packed").write_bytes(gzip.compress(desk.data.read_bytes(), 1))
    expected = desk.stacks()

    assert desk.stacks("-", stdin=spawn("cat", desk.data).stdout) == expected
    assert desk.stacks("packed") == expected


def test_a_folder_is_read_unless_its_samples_are_in_several_files(desk):
    desk.record(*CLOCK, "-g")
    expected = desk.stacks()
    (desk.folder / "as-with-kcore").mkdir()
    desk.data.rename(desk.folder / "as-with-kcore/data")
    assert desk.stacks("as-with-kcore") == expected

    desk.record(*CLOCK, "--threads")
    assert "record without --threads" in desk.cbpfprof.run("report", "perf.data").stderr


def test_every_command_reads_it(desk, workload, spawn):
    shutil.copy(workload("split", "-g"), desk.app)
    desk.record(*CLOCK, *DWARF)

    assert "sixty" in desk.run("diff", "perf.data", "perf.data", "--json")
    assert "workload.h" in desk.run(
        "annotate", desk.rows("symbol").most_common(1)[0][0], "perf.data"
    )
    assert "main;sixty" in desk.run("symbolize", "perf.data", "--folded", "-")
    view = spawn(*desk.cbpfprof.command("view", desk.data), stderr=subprocess.STDOUT)
    assert "http://" in view.read_line()


@pytest.mark.parametrize(
    ("form", "change"),
    [*((form, "in-place") for form in ("dwarf", "pipe", "ids-in-mappings")), ("zstd", "fifo")],
)
def test_a_changed_binary_gives_no_names(desk, workload, form, change):
    desk.record(*FORMS[form])
    total, before = desk.stacks().total(), desk.app.stat()
    if change == "fifo":
        desk.app.unlink()
        os.mkfifo(desk.app)
    else:
        desk.app.write_bytes(workload("split", *ANOTHER_BUILD).read_bytes())
        os.utime(desk.app, ns=(before.st_atime_ns, before.st_mtime_ns))
    stacks = desk.stacks()

    assert stacks.total() == total
    assert not re.search("sixty|wrong|;main", "".join(stacks))
    assert f"{desk.app} has no names" in desk.warnings


def test_a_binary_that_is_replaced_while_perf_records_gives_no_names(desk, workload):
    other = workload("split", *ANOTHER_BUILD)
    desk.record(*CLOCK, "-g", command=["sh", "-c", f"./app 1; cp {other} app; sleep 0.1"])

    assert desk.share("wrong") == 0
    assert f"{desk.app} has no names" in desk.warnings


def test_perfs_cache_has_a_binary_that_has_gone(desk):
    desk.record(*CLOCK, *DWARF)
    desk.run_perf("buildid-cache", "--add", "app")
    desk.app.unlink()

    assert desk.share("main;sixty") > 0.4
    assert re.search(
        r"\bret", desk.run("annotate", desk.rows("symbol").most_common(1)[0][0], "perf.data")
    )


def test_a_link_in_perfs_cache_is_no_change(desk):
    desk.record(*FORMS["zstd"])
    desk.run_perf("buildid-cache", "--add", "app")

    assert desk.share("main;sixty") > 0.4


def test_symbolize_names_a_profile_of_a_recording_later(desk):
    desk.record(*CLOCK, "-g")
    (desk.folder / "kept").mkdir()
    desk.app.rename(desk.folder / "kept/app")
    desk.run("convert", "perf.data", "-o", "bare.pb.gz")

    assert "sixty" not in "".join(desk.stacks("bare.pb.gz"))
    assert "sixty" in desk.run("symbolize", "bare.pb.gz", "--debug-dir", "kept", "--folded", "-")


def test_another_users_recording_reveals_no_file_that_is_closed_to_them(desk):
    desk.app.chmod(0o700)
    desk.record(*FORMS["zstd"])
    assert desk.share("sixty") > 0.4
    os.chown(desk.data, NOBODY, NOBODY)

    assert desk.share("sixty") == 0


@pytest.mark.parametrize("form", ["dwarf", "zstd", "pipe"])
def test_a_torn_file_gives_what_it_has(desk, form):
    desk.record(*FORMS[form], "-m", "64", command=["./app", "3"])
    whole = desk.stacks()
    content = desk.data.read_bytes()
    start, size = (0, len(content)) if form == "pipe" else struct.unpack_from("<QQ", content, 40)
    os.truncate(desk.data, start + size * 2 // 3 | 1)
    torn = desk.stacks()

    assert "it is cut short" in desk.warnings
    assert 0 < torn.total() < whole.total()
    assert desk.share("main;sixty") > 0.3


def test_a_file_that_perf_never_finished_gives_all_its_samples(desk):
    desk.record(*CLOCK, "-g")
    whole, content = desk.stacks(), bytearray(desk.data.read_bytes())
    start, size = struct.unpack_from("<QQ", content, 40)
    struct.pack_into("<Q", content, 48, 0)
    desk.data.write_bytes(content[: start + size])

    assert desk.stacks().total() == whole.total()
    assert "perf did not finish it" in desk.warnings


def test_lost_records_are_counted(desk):
    """The command stops perf, so that its ring fills."""
    script = "kill -STOP $PPID; ./app 1; kill -CONT $PPID; ./app 1"
    desk.record(*CLOCK, *DWARF, "-m", "16", command=["sh", "-c", script])
    text = desk.run_perf("script", "--show-lost-events", "-F", "comm").stdout.decode()
    lost = sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", text)))
    desk.stacks()

    assert 50 < lost <= int(re.search(r"perf lost (\d+) records", desk.warnings)[1]) < 2 * lost
    desk.run("convert", "perf.data", "-o", "kept.pb.gz")
    for source in ("perf.data", "kept.pb.gz"):
        assert "truncated, an unknown share lost\n" in desk.run("report", source)
        assert desk.report(source=source)["has_uncounted_loss"]


@pytest.fixture
def jit_desk(desk, workload):
    """perf and cbpfprof share a /tmp of their own, which may cover the files of both."""
    (desk.folder / "tmp").mkdir()
    shutil.copy(workload("jit"), desk.folder / "tmp/jit")
    shutil.copy(desk.cbpfprof.program, desk.folder / "cbpfprof")
    desk.cbpfprof.program = "./cbpfprof"
    desk.prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind tmp /tmp && exec "$@"', "sh"]
    return desk


def record_jit(desk, steps, *flags):
    desk.record(*CLOCK, "-g", *flags, command=["sh", "-c", f"cd /tmp; exec ./jit {steps}"])


@pytest.mark.parametrize("form", ["map", "dump", "memfd map"])
def test_generated_code_is_named(jit_desk, form):
    record_jit(jit_desk, f"{form} load 0 first load 1 second run 0 80 fork run 1 80", "-k", "mono")

    assert jit_desk.share("run;first") == pytest.approx(0.5, abs=0.15)
    assert jit_desk.share("run;second") == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("form", "flags", "expected"),
    [("dump", ["-k", "mono"], "old"), ("dump", [], "[reused"), ("map", ["-k", "mono"], "[reused")],
)
def test_only_times_tell_apart_code_at_one_address(jit_desk, form, flags, expected):
    record_jit(jit_desk, f"{form} load 0 old run 0 80 load 0 new rerun 0 80", *flags)

    assert jit_desk.share(f"run;{expected}") > 0.35
    assert not any("rerun" not in s and s.endswith(";new") for s in jit_desk.stacks())


@pytest.mark.parametrize("doubt", ["older than", "another user", "no regular file"])
def test_a_map_that_may_be_another_processes_is_not_read(jit_desk, doubt):
    record_jit(jit_desk, "map load 0 first run 0 50")
    (path,) = jit_desk.folder.glob("tmp/perf-*.map")
    if doubt == "older than":
        os.utime(path, (1e9, 1e9))
    elif doubt == "another user":
        os.chown(path, NOBODY, NOBODY)
    else:
        path.rename(path.with_name("real"))
        path.symlink_to("real")

    assert jit_desk.share("first") == 0
    assert doubt in jit_desk.warnings


@pytest.mark.parametrize("form", ["map", "dump"])
def test_a_file_that_a_later_process_wrote_over_is_not_read(jit_desk, form):
    record_jit(jit_desk, f"{form} load 0 first run 0 50")
    (path,) = jit_desk.folder.glob(f"tmp/**/*.{form}")
    assert jit_desk.share("first") > 0.5
    os.utime(path, (path.stat().st_mtime + 60,) * 2)

    assert jit_desk.share("first") == 0
    assert "written after the recorded process had ended" in jit_desk.warnings
