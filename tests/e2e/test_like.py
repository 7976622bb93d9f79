"""Only like is added to like: rates, stores, probes, and the counts of what was dropped."""

import json
import re
import shutil
import subprocess
from collections import Counter
from urllib.error import HTTPError

import pytest

from harness.agent import Agent
from harness.pprof import Profile
from harness.processes import Child, wait_until
from harness.profiler import Profiler
from harness.receivers import FaultyReceiver, OtlpRequest, Reply
from harness.viewer import viewing
from harness.workloads import ROOT
from test_push import decoder  # noqa: F401

LISTEN = ["--listen", "127.0.0.1:0"]
RATES = {"slow": 19, "fast": 199}
FIXTURE = ROOT / "tests/fixtures/store-v1"


def run(cbpfprof, *arguments):
    result = cbpfprof.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_to(cbpfprof, *arguments):
    run(cbpfprof, *arguments, "--pprof", "out.pb.gz")
    return cbpfprof.folder / "out.pb.gz"


def roots(folded):
    """The sum under each process's name."""
    sums = Counter()
    for line in folded.splitlines():
        sums[line.split(";")[0]] += int(line.rsplit(" ", 1)[1])
    return sums


def slow_share(sums):
    return sums["slow"] / (sums["slow"] + sums["fast"])


class TwoRates:
    """One agent samples `slow` at 19 Hz and, after a reload, `fast` at 199 Hz."""

    def __init__(self, folder, spin):
        self.folder, self.cbpfprof = folder, Profiler(folder)
        config = folder / "agent.yaml"
        config.write_text(f"freq: {RATES['slow']}\n")
        flags = ["--config", config, "--store", "store", "--comm", "^(slow|fast)$", *LISTEN]
        with Agent(folder, *flags, "--interval", "1h") as agent:
            for name in RATES:
                Child(shutil.copy(spin, folder / name), 2000).finish()
                config.write_text(f"freq: {RATES['fast']}\n")
                assert "reloaded" in agent.reload()
            agent.stop()
        self.cpu_ns = {}
        for name, rate in RATES.items():
            run(self.cbpfprof, "query", "--store", "store", "--comm", name, f"-o{name}.pb.gz")
            self.cpu_ns[name] = Profile(folder / f"{name}.pb.gz").samples.total * round(
                10**9 / rate
            )
        self.share = slow_share(self.cpu_ns)


@pytest.fixture(scope="module")
def rates(tmp_path_factory, workload):
    return TwoRates(tmp_path_factory.mktemp("rates"), workload("spin"))


@pytest.fixture(params=["store", "files"])
def written(request, rates):
    """written(FORMAT) is the path of both programs in that format."""
    source = ["query", "--store", "store"]
    if request.param == "files":
        source = ["convert", "slow.pb.gz", "fast.pb.gz"]

    def write(name):
        path = rates.folder / f"{request.param}.{name}"
        run(rates.cbpfprof, *source, f"--{name}", path)
        return path

    return write


def test_equal_cpu_times_at_two_rates_are_half_each(rates, written):
    # Of 38 samples, fewer than 13 or over 110 are more than four deviations away.
    assert 0.25 < rates.share < 0.75
    share = pytest.approx(rates.share, abs=0.001)
    assert slow_share(roots(written("folded").read_text())) == share
    for name in "pprof", "perf-script":
        report = json.loads(run(rates.cbpfprof, "report", written(name), "-s", "comm", "--json"))
        assert slow_share({row["comm"]: row["self"] for row in report["rows"]}) == share
    title = re.search(r"<title>slow [^<]*?([\d.]+)%", written("svg").read_text())
    assert float(title[1]) / 100 == share

    speedscope, weights = json.loads(written("speedscope").read_text()), Counter()
    (profile,) = speedscope["profiles"]
    for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
        weights[speedscope["shared"]["frames"][stack[0]]["name"]] += weight
    assert slow_share(weights) == share


def test_readers_that_count_perf_records_see_half_each(rates, written):
    records = Counter(re.findall(r"^(slow|fast) ", written("perf-script").read_text(), re.M))
    assert slow_share(records) == pytest.approx(rates.share, abs=0.01)


def test_timelines_of_two_rates_get_records_of_one_weight(cbpfprof, tmp_path):
    for name, rate in RATES.items():
        header = f"{name} {rate} {{:.6f}}: {10**9 // rate} cpu-clock:\n\t10 hot (/{name})\n\n"
        records = (header.format(1 + tick / rate) for tick in range(4 * rate))
        (tmp_path / name).write_text("".join(records))
    text = run(cbpfprof, "convert", *RATES, "--perf-script", "-")
    records = re.findall(r"^(slow|fast) .* ([\d.]+): +(\d+) cpu-clock", text, re.M)
    assert slow_share(Counter(name for name, _, _ in records)) == pytest.approx(0.5, abs=0.001)
    assert sum(int(period) for _, _, period in records) == pytest.approx(8e9, rel=1e-6)
    assert len({time for name, time, _ in records if name == "slow"}) == 4 * RATES["slow"]


def test_an_otlp_receiver_gets_only_the_time_of_two_rates(rates, written, decoder):  # noqa: F811
    sums = Counter()
    for sample in OtlpRequest(decoder, written("otlp").read_bytes()).samples:
        assert sample.kind == "cpu"
        sums[sample.resource["process.title"]] += sample.count
    assert sums == rates.cpu_ns


def test_diff_compares_a_sum_of_two_rates_by_time(rates, written):
    files = written("pprof"), "fast.pb.gz"
    rows = json.loads(run(rates.cbpfprof, "diff", *files, "--sort", "comm", "--json"))["rows"]
    assert {row["comm"]: row["self"]["before"] for row in rows} == rates.cpu_ns


def test_the_page_and_the_routes_show_the_time_of_two_rates(rates):
    run(rates.cbpfprof, "query", "--store", "store", "--html", "page.html")
    with viewing(rates.folder / "page.html", "chromium") as viewer:
        assert all(total.endswith("s") for _, total in viewer.table().values())
    shutil.copytree(rates.folder / "store", rates.folder / "served")
    with Agent(rates.folder, "--store", "served", "--comm", "^none$", *LISTEN) as agent:
        assert roots(agent.fetch("/api/v1/profile?format=folded").decode()) == rates.cpu_ns
        with pytest.raises(HTTPError, match="400"):
            agent.fetch("/api/v1/profile?from=-1h&from=-1s")


def test_query_adds_up_every_store_that_it_is_given(cbpfprof, rates):
    def query(*stores):
        return roots(run(cbpfprof, "query", "--folded=-", *(f"--store={s}" for s in stores)))

    period_ns = Profile(run_to(cbpfprof, "query", "--store", FIXTURE)).period
    expected = rates.cpu_ns | {"api": 7 * period_ns, "web": 56 * period_ns}
    assert query(FIXTURE, rates.folder / "store") == expected
    assert query(rates.folder / "store", FIXTURE) == expected
    assert query(FIXTURE, f"{FIXTURE}/.") == {"api": 7, "web": 56}
    assert "nowhere" in cbpfprof.run("query", "--store=nowhere", f"--store={FIXTURE}").stderr


@pytest.mark.parametrize(
    "words",
    [
        "record -F 99 --freq 199",
        "record --unwind fp --call-graph dwarf",
        "report a --sort comm --sort symbol",
        "report a --threshold 1 --percent-limit 2",
        "diff a b --fail-above 1 --fail-above 50",
        "view --store a --store b",
        "query --from -1h --from -2h",
        "stat -I 100 --interval 1s",
        "agent --store a --store b",
        "agent --store a --push-otlp http://127.0.0.1:1 --push-otlp http://127.0.0.1:2",
        "agent --store a --label env=a --label env=b",
    ],
)
def test_a_second_value_is_wrong_usage(cbpfprof, words):
    result = cbpfprof.run(*words.split())
    assert result.returncode == 2
    assert re.search("takes one value|has another value", result.stderr)


def test_probes_in_one_store_are_kept_apart(cbpfprof, workload, tmp_path):
    pool = workload("pool.cc")
    for function, position in ("mem::take", 1), ("wide", 2), ("wide", 3):
        flags = ["--probe", f"{pool}:{function}", "--arg", position, "--store", "store"]
        with Agent(tmp_path, *flags) as agent:
            subprocess.run([pool, *(["wide"] if function == "wide" else [])], check=True)
            agent.stop()
    path = run_to(cbpfprof, "query", "--store", "store")
    histograms = json.loads(run(cbpfprof, "report", path, "--json"))["histograms"]
    assert {(h["probe"], h.get("arg_position"), h["count"], h["sum"]) for h in histograms} == {
        (f"{pool}:mem::take", None, 4000, 3000 * 24 + 1000 * 5000),
        (f"{pool}:wide", "2", 10, 20),
        (f"{pool}:wide", "3", 10, 30),
    }
    assert f"probe {pool}:wide, argument 3\narg: 10 hits, sum 30" in run(cbpfprof, "report", path)
    one = run(cbpfprof, "report", path, "--json", "--label", f"probe={pool}:mem::take")
    assert json.loads(one)["histogram"]["count"] == 4000


@pytest.fixture
def full_disk(tmp_path, privileged):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], check=True)
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("mode", ["-e page-faults -c 3", "-e page-faults,cpu-clock", "--wall"])
def test_dropped_samples_are_counted_in_every_mode(tmp_path, workload, full_disk, mode):
    """The receiver finds all too large, so each piece is halved until it is given up."""
    receiver = FaultyReceiver(lambda *_: Reply(413)).start()
    flags = ["--store", full_disk / "store", "--comm", "^faults$", "--interval", "100ms", *LISTEN]
    flags += ["--push-pyroscope", receiver.url, "--label", "env=test", "--no-inline"]
    refused = 'push_dropped_samples_total{receiver="pyroscope",reason="refused"}'

    def all_is_dropped():
        counts = agent.metrics()
        return (
            0
            < counts["samples_taken_total"]
            == counts["store_dropped_samples_total"]
            == counts[refused]
        )

    try:
        with Agent(tmp_path, *flags, *mode.split()) as agent:
            Child(workload("faults"), 2000, 50).finish()
            intervals = agent.metrics()["intervals_total"]
            wait_until(lambda: agent.metrics()["intervals_total"] > intervals + 1)
            wait_until(all_is_dropped)
            (full_disk / "filler").unlink()
            line = agent.wait_for_log("the store works again")
            assert line.endswith(f"samples: {agent.metrics()['samples_taken_total']:.0f}")
    finally:
        receiver.stop()
