"""What the viewer compares, and that its figures are those of `diff`."""

import json
import random

import pytest

from harness.made_profile import Frame, Line, write_profile
from harness.pprof import Profile
from harness.viewer import any_browser, each_browser, perf_sample, serving, viewing


def shown_change(change):
    """A change of `diff --json`, as the page writes it."""
    size = f"{abs(change['change_percent']):.2f}%"
    if size == "0.00%":
        return size
    return ("+" if change["change_percent"] > 0 else "−") + size + (" ~" if change["noise"] else "")


def assert_figures_of_diff(cbpfprof, tmp_path, browser, before, after, *flags):
    """Returns the page's column Δ Self."""
    html = tmp_path / "diff.html"
    result = cbpfprof.run("diff", before, after, "--json", "--limit", 0, "--html", html, *flags)
    assert result.returncode == 0, result.stderr
    rows = {row["symbol"]: row for row in json.loads(result.stdout)["rows"]}
    with viewing(html, browser) as viewer:
        selves, totals = viewer.changes(1), viewer.changes(2)
    assert len(selves) >= min(len(rows), 50)
    for column, shown in (("self", selves), ("total", totals)):
        for name, text in shown.items():
            # The JSON's four decimals may round the other way than the exact figure does.
            change = rows[name][column]
            near = (change["change_percent"] + step for step in (-5e-5, 5e-5))
            assert text in [shown_change(change | {"change_percent": n}) for n in near], name
    return selves


def write_files(folder, **texts):
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [folder / name for name in texts]


def timed(comm, tid, *stacks, event="cpu-clock"):
    """Each stack in turn, for a second and 100 samples."""
    ticks = range(100 * len(stacks))
    return "".join(perf_sample(comm, tid, 10 * n, stacks[n // 100], event) for n in ticks)


@any_browser
@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["shares", "raw"])
def test_changes_and_noise_are_those_of_diff(cbpfprof, tmp_path, browser, flags):
    chance = random.Random(14)
    counts = {f"main;g{n % 5};f{n}": int(1.3**n) for n in range(40)}

    def folded(spread):
        drawn = {stack: count * chance.uniform(1, spread) for stack, count in counts.items()}
        return "".join(f"{stack} {round(count)}\n" for stack, count in drawn.items())

    files = write_files(tmp_path, a=folded(1.1) + "main;gone 90\n", b=folded(1.6) + "new 3\n")
    changes = assert_figures_of_diff(cbpfprof, tmp_path, browser, *files, *flags)
    marks = [text.endswith("~") for text in changes.values() if text != "0.00%"]
    assert marks == sorted(marks) and 5 <= sum(marks) <= len(marks) - 5


@any_browser
def test_waits_are_judged_as_diff_judges_them(cbpfprof, privileged, tmp_path, browser):
    for name, seconds in (("a.pb.gz", 0.05), ("b.pb.gz", 1)):
        assert cbpfprof.run("--wall", "--pprof", name, "--", "sleep", seconds).returncode == 0
    changes = assert_figures_of_diff(cbpfprof, tmp_path, browser, "a.pb.gz", "b.pb.gz", "--raw")
    assert any(text[0] == "+" and not text.endswith("~") for text in changes.values())


@each_browser
def test_a_heap_that_shrank_has_the_figure_of_diff_and_its_amounts(cbpfprof, tmp_path, browser):
    for name, cache in (("a.pb", 4 << 30), ("b.pb", 1 << 20)):
        samples = [(cache, [Frame([Line("cache")])]), (1 << 10, [Frame([Line("rest")])])]
        write_profile(tmp_path / name, samples, sample_type=("inuse_space", "bytes"))
    assert "-4.00 GiB" in cbpfprof.run("diff", "a.pb", "b.pb", "--html", "diff.html").stdout
    with viewing(tmp_path / "diff.html", browser) as viewer:
        assert viewer.changes() == {"cache": "−4 GiB", "rest": "0"}
        assert viewer.column(".share")[0] == "4 GiB → 1 MiB"
        assert viewer.tooltip(0.5, 1).endswith("Base 100.00% 4 GiB Change −4 GiB")
        assert "noise is not known" in viewer.text("#filters")
    assert_figures_of_diff(cbpfprof, tmp_path, browser, "a.pb", "b.pb", "--shares")


@any_browser
def test_a_tie_is_rounded_as_in_the_terminal(cbpfprof, tmp_path, browser):
    files = write_files(tmp_path, a="main;f 1600\nmain;g 1600\n", b="main;f 1700\nmain;g 1600\n")
    printed = cbpfprof.run("diff", *files, "--raw", "--html", "diff.html").stdout
    assert "+3.12% ~" in printed
    with viewing(tmp_path / "diff.html", browser, fn="main") as viewer:
        assert viewer.changes()["f"] == "+3.12% ~"
        assert viewer.tooltip(0.25, 2).endswith("Change +3.12% ~")
        assert viewer.text("#calls [title=f]") == "51.52% +3.12% ~ f"


@any_browser
def test_a_base_is_no_part_of_what_it_is_compared_with(tmp_path, browser):
    files = write_files(tmp_path, a="old 100\n", b="new 100\n", c="third 100\n")
    with serving(*files[:2]) as url, viewing(url, browser) as viewer:
        viewer.choose("#base", "a")
        assert viewer.changes() == {"new": "+100.00%", "old": "−100.00%"}
        assert viewer.chosen("#file") == "b"
        viewer.click_text("#filters button", "Swap")
        assert viewer.changes() == {"new": "−100.00%", "old": "+100.00%"}
    with serving(*files) as url, viewing(url, browser, base=0) as viewer:
        assert viewer.changes() == {"new": "+50.00%", "third": "+50.00%", "old": "−100.00%"}
        assert viewer.chosen("#file") == "The other files, merged"


@any_browser
def test_an_emptied_base_is_nothing_to_compare_with(tmp_path, browser):
    web, db = timed("web", 10, "main;serve"), timed("db", 20, "main;scan")
    files = write_files(tmp_path, a=web, b=web + db)
    with serving(*files) as url, viewing(url, browser, file=1, base=0, label="comm=db") as viewer:
        assert "nothing to compare with: no sample of the base passes" in viewer.text("#filters")
        assert (viewer.column(".change"), viewer.table()["scan"]) == ([], ("100", "100"))
        assert "Change" not in viewer.tooltip(0.5, 1)
        viewer.click(".chip")
        assert viewer.changes()["scan"] == "+50.00%"
        viewer.navigate("location.hash = 'file=1&span=0-500&basespan=5000-6000'")
        assert "nothing to compare with: the base has no samples" in viewer.text("#filters")


@any_browser
def test_a_base_without_the_sample_type_leaves_the_list_working(tmp_path, browser):
    files = write_files(
        tmp_path,
        a="main;old 100\n",
        b=timed("web", 10, "main;new"),
        c=timed("web", 10, "main;touch", event="page-faults"),
    )
    with serving(*files) as url, viewing(url, browser, file=1, base=0, type="cpu") as viewer:
        assert 'nothing to compare with: the base has no sample type "cpu"' in viewer.text(
            "#filters"
        )
        viewer.choose("#type", "samples")
        assert viewer.changes()["new"] == "+100.00%"
        viewer.choose("#base", "c")
        assert "samples of cpu, and the base's are of page-faults" in viewer.text("#filters")


@any_browser
def test_a_span_is_shown_only_where_it_applies(tmp_path, browser):
    files = write_files(tmp_path, a=timed("web", 10, "main;early", "main;late"), b="main;other 7\n")
    with serving(*files) as url, viewing(url, browser, file=0, span="0-995") as viewer:
        assert (viewer.texts(".chip"), list(viewer.table())) == (
            ["0.000 to 0.995 s"],
            ["early", "main"],
        )
        viewer.click(viewer.place(0.5, 3))
        viewer.choose("#file", "b")
        assert (viewer.texts(".chip"), viewer.texts(".crumb")) == ([], ["all"])
        assert viewer.state().keys() == {"file", "fn"}
        viewer.navigate("location.hash = 'file=1&span=0-995&basespan=995-2000'")
        assert (viewer.text("#filters"), viewer.table()["other"]) == ("", ("7", "7"))
        viewer.navigate("location.hash = 'file=0&base=1&basespan=995-2000'")
        assert (viewer.texts(".chip"), viewer.changes()["other"]) == ([], "−100.00%")


@any_browser
def test_a_span_over_unequal_periods_says_how_much_is_estimated(tmp_path, browser):
    def cycles(ms, stack, period):
        return perf_sample("web", 7, ms, stack, "cycles").replace("10000000", str(period))

    records = cycles(0, "cut", 2), cycles(10, "whole", 300), cycles(1000, "cut", 198)
    files = write_files(tmp_path, a="".join(records), b=timed("web", 7, "main;even"))
    with serving(*files) as url, viewing(url, browser, file=0, span="0-500") as viewer:
        assert viewer.text(".caution").startswith("25.00% is estimated")
        for exact in ("0&span=0-500&type=samples", "0&span=0-1500", "1&span=0-500&type=cpu"):
            viewer.navigate(f"location.hash = 'file={exact}'")
            assert viewer.table() and viewer.texts(".caution") == []


@any_browser
def test_threads_with_one_tid_have_a_lane_each(cbpfprof, tmp_path, browser):
    files = write_files(
        tmp_path,
        a=timed("web", 7, "main;first", "main;first"),
        b=timed("web", 7, "main;second"),
        c=timed("db", 7, "main;third"),
    )
    with serving(*files[:2]) as url, viewing(url, browser) as viewer:
        assert viewer.texts(".timeline-name") == ["web 7 (a)", "web 7 (b)"]
        viewer.click(".timeline-names button:nth-child(2)")
        assert list(viewer.table()) == ["second", "main"]
        viewer.page.reload()
        assert list(viewer.table()) == ["second", "main"]
        assert viewer.text(".chip").endswith("thread web 7 (b)")
        viewer.navigate("location.hash = 'span=0-5000-7'")
        assert viewer.table()["main"] == ("0", "300")
    result = cbpfprof.run("convert", "a", "b", "c", "--html", "sum.html", "--speedscope", "-")
    titles = [thread["name"] for thread in json.loads(result.stdout)["profiles"]]
    assert sorted(titles) == ["db (7) in c", "web (7) in a", "web (7) in b"]
    with viewing(tmp_path / "sum.html", browser) as viewer:
        assert viewer.texts(".timeline-name") == ["web 7 (a)", "web 7 (b)", "db 7 (c)"]


@any_browser
def test_a_thread_keeps_one_lane_through_a_series(
    cbpfprof, privileged, workload, tmp_path, browser
):
    flags = ["--timeline", "--interval", "0.2s", "-F", 997, "--pprof", "p.pb.gz"]
    assert cbpfprof.run(*flags, "--", workload("spin"), 700).returncode == 0
    files = sorted(tmp_path.glob("p-*"), key=lambda path: Profile(path).time_ns)
    files = [path for path in files if Profile(path).samples.total]
    assert len(files) >= 3
    with serving(*files) as url, viewing(url, browser) as viewer:
        names = viewer.texts(".timeline-name")
    assert names and not any("(p-" in name for name in names)


@any_browser
def test_namesakes_are_two_functions(tmp_path, browser):
    def write(name, **counts):
        samples = [(n, [Frame([Line("handler", f"{file}.py", 1)])]) for file, n in counts.items()]
        return write_profile(tmp_path / name, samples)

    files = write("a.pb", users=300), write("b.pb", orders=100), write("c.pb", users=1, orders=2)
    users, orders = "handler [users.py]", "handler [orders.py]"
    with serving(*files) as url, viewing(url, browser) as viewer:
        assert viewer.table() == {users: ("301", "301"), orders: ("102", "102")}
        viewer.choose("#file", "c.pb")
        assert viewer.table() == {users: ("1", "1"), orders: ("2", "2")}
        viewer.choose("#file", "b.pb")
        assert list(viewer.table()) == ["handler"]
        viewer.choose("#base", "a.pb")
        assert viewer.changes() == {users: "−100.00%", orders: "+100.00%"}
