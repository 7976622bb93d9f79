"""The viewer's page, as --html writes it and as a browser shows it."""

import base64
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness.browser import open_page
from harness.made_profile import Frame, Line, write_profile
from harness.pprof import Profile
from harness.viewer import any_browser, each_browser, perf_sample, resize, viewing
from harness.workloads import ROOT

STACKS = """\
main;parse;lex 30
main;parse 10
main;render;draw;draw;fill 35
main;render;lex 5
main;write;sys_write_[k] 20
"""
# Of twice the length. By share, parse was smaller, render larger, and `retired` has gone since.
BASE_STACKS = """\
main;parse;lex 20
main;parse 20
main;render;draw;draw;fill 100
main;render;lex 10
main;write;sys_write_[k] 40
main;retired 10
"""


@pytest.fixture
def page_of(cbpfprof, tmp_path):
    def write(source: str | Path, *flags: object) -> Path:
        if isinstance(source, str):
            (tmp_path / "input").write_text(source)
            source = tmp_path / "input"
        result = cbpfprof.run("convert", source, *flags, "--html", tmp_path / "page.html")
        assert result.returncode == 0, result.stderr
        return tmp_path / "page.html"

    return write


def perf_script() -> str:
    """For two seconds `web` runs early() and then late(), while `db` runs scan() half as often."""
    events = []
    for tick in range(200):
        events.append(("web", 10, tick, "early" if tick < 100 else "late"))
        if tick % 2:
            events.append(("db", 20, tick, "scan"))
    return "".join(
        f"{comm} {pid}/{pid} [000] {50 + tick / 100:.6f}: 10000000 cpu-clock:\n"
        f"\t{0x1000 * len(leaf) + pid:x} {leaf} (/bin/app)\n\t100 main (/bin/app)\n\n"
        for comm, pid, tick, leaf in events
    )


@each_browser
def test_frames_have_their_widths_and_kinds(page_of, browser):
    with viewing(page_of(STACKS), browser) as viewer:
        assert viewer.text("#summary") == "100 samples"
        assert viewer.tooltip(0.39, 2) == "parse native Total 40.00% 40 Self 10.00% 10"
        assert viewer.tooltip(0.41, 2).startswith("render")
        assert viewer.tooltip(0.35, 3) == ""
        assert viewer.tooltip(0.95, 3).startswith("sys_write kernel")
        red, _, blue, _ = viewer.colour(0.95, 3)
        assert blue > red
        red, _, blue, _ = viewer.colour(0.95, 2)
        assert red > blue


@each_browser
def test_a_zoom_lives_in_the_url_and_in_the_history(page_of, browser):
    with viewing(page_of(STACKS), browser) as viewer:
        viewer.click(viewer.place(0.5, 2))
        assert viewer.state() == {"zoom": ["main", "render"], "fn": ["render"]}
        viewer.page.reload()
        assert viewer.texts(".crumb") == ["all", "main", "render"]
        assert viewer.tooltip(0.05, 3).startswith("draw")
        assert viewer.tooltip(0.95, 3).endswith("Of the zoom 12.50%")
        assert viewer.table()["lex"] == ("5", "5") and "parse" not in viewer.table()
        viewer.click(".crumb:nth-child(2)")
        for move, crumbs in (("back", 3), ("back", 1), ("forward", 3), ("forward", 2)):
            viewer.navigate(f"history.{move}()")
            assert len(viewer.texts(".crumb")) == crumbs


@any_browser
def test_a_search_counts_each_stack_once(page_of, browser):
    with viewing(page_of(STACKS), browser) as viewer:
        viewer.press("/", *"DRAW|fill|lex")
        assert viewer.text("#matched") == "70.00% matched"
        assert sorted(viewer.table()) == ["fill", "lex"]
        assert viewer.colour(0.25, 3) != viewer.colour(0.25, 2) == viewer.colour(0.95, 3)
        viewer.press("Enter", "n")
        assert viewer.text("#tooltip").startswith("lex native Total 30.00%")
        viewer.press("/", "(")
        assert viewer.text("#matched") == "0.00% matched"
        assert viewer.text("#no-functions") == "No function matches the search."


@any_browser
def test_inverted_and_focused_graphs_merge_calls(page_of, browser):
    with viewing(page_of(STACKS, "--icicle", "--reverse"), browser) as viewer:
        assert viewer.tooltip(0.5, 1) == "lex native Total 35.00% 35"
        assert viewer.tooltip(0.68, 2) == "render native Total 5.00% 5"
        viewer.press("v", "j", "k", "f")
        assert viewer.state()["inverted"] == ["0"]
        assert viewer.texts(".chip") == ["callees of lex"]
        assert viewer.tooltip(0.99, 1).startswith("lex native Total 35.00%")


@any_browser
def test_the_table_sorts_and_counts_recursion_once(page_of, browser):
    with viewing(page_of(STACKS), browser) as viewer:
        assert list(viewer.table())[:4] == ["lex", "fill", "sys_write", "parse"]
        assert viewer.table()["draw"] == ("0", "35")
        viewer.click("th.name button")
        assert list(viewer.table()) == sorted(viewer.table())
        viewer.click("th.name button")
        assert list(viewer.table()) == sorted(viewer.table(), reverse=True)
        viewer.click("#function-rows tr:nth-child(6)")
        assert viewer.texts("#calls section") == [
            "Callers 30.00% parse 5.00% render",
            "Callees none",
        ]
        viewer.click("#calls .item")
        assert viewer.texts("#calls section") == ["Callers 40.00% main", "Callees 30.00% lex"]


@each_browser
def test_the_keyboard_walks_and_zooms(page_of, browser):
    with viewing(page_of(STACKS), browser) as viewer:
        viewer.press("ArrowUp", "ArrowUp", "ArrowRight", "ArrowUp", "Enter")
        assert viewer.state()["zoom"] == ["main", "render", "draw"]
        viewer.press("Backspace")
        assert viewer.state()["zoom"] == ["main", "render"]
        viewer.press("?", "i")
        assert viewer.read("document.querySelector('#help').open")
        viewer.press("Escape")
        assert viewer.state() == {"zoom": ["main", "render"], "fn": ["render"]}
        viewer.press("Escape")
        assert viewer.state() == {}


@any_browser
def test_labels_filter_and_types_switch(page_of, browser):
    with viewing(page_of(perf_script()), browser, tab="labels") as viewer:
        assert viewer.tooltip(0.1, 1).startswith("db process Total 33.33%")
        viewer.click("[title='Keep comm=web']")
        assert viewer.table() == {
            "early": ("100", "100"),
            "late": ("100", "100"),
            "main": ("0", "200"),
        }
        viewer.click("[title='Keep comm=db']")
        assert viewer.table()["main"] == ("0", "300")
        viewer.click("[title='Hide pid=10']")
        assert list(viewer.table()) == ["scan", "main"]
        viewer.read("document.querySelector('#type').focus()")
        viewer.press("ArrowDown")
        assert viewer.table()["scan"] == ("1 s", "1 s")


@any_browser
def test_spans_of_a_timeline_are_selected_and_compared(page_of, browser):
    with viewing(page_of(perf_script()), browser, span="0-995-10") as viewer:
        assert viewer.table() == {"early": ("100", "100"), "main": ("0", "100")}
        viewer.click("#filters button:not(.chip)")
        assert viewer.state() == {"basespan": ["0-995-10"]}
        # Until a span is picked, the base stands against the rest, and not against itself too.
        assert viewer.changes()["early"] == "−100.00%"
        viewer.navigate("location.hash += '&span=995-3000'")
        assert viewer.changes() == {
            "early": "−100.00%",
            "late": "+66.67%",
            "scan": "+33.33%",
            "main": "0.00%",
        }


@any_browser
def test_a_difference_is_normalized_and_coloured(cbpfprof, tmp_path, browser):
    before, after, html = (tmp_path / name for name in ("a.folded", "b.folded", "diff.html"))
    before.write_text(BASE_STACKS)
    after.write_text(STACKS)
    assert cbpfprof.run("diff", before, after, "--html", html).returncode == 0
    with viewing(html, browser) as viewer:
        assert list(viewer.changes().items())[:3] == [
            ("lex", "+20.00%"),
            ("fill", "−15.00% ~"),
            ("retired", "−5.00% ~"),
        ]
        grown, shrunk, same = (viewer.colour(share, 2) for share in (0.3, 0.7, 0.95))
        assert grown[0] > grown[2] and shrunk[0] < shrunk[2] and same[0] == same[2]
        viewer.click("#filters [aria-pressed]")
        assert viewer.changes()["fill"] == "−32.50%"
        viewer.click("#filters [aria-pressed]")
        viewer.click("#filters button:last-child")
        assert viewer.changes()["retired"] == "+5.00% ~"


@pytest.mark.parametrize("name", ["parca-profile-with-labels.pb.gz", "parca-no-python.pb.gz"])
@any_browser
def test_totals_agree_with_the_folded_output(page_of, tmp_path, name, browser):
    source = ROOT.parent / "shared/data" / name
    if not source.exists():
        pytest.skip(f"{source} is absent")
    html = page_of(source, "--folded", tmp_path / "out.folded")
    totals, whole = Counter(), 0
    for line in (tmp_path / "out.folded").read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        whole += int(count)
        totals.update(dict.fromkeys(stack.split(";"), int(count)))
    with viewing(html, browser, sort="total") as viewer:
        shown = dict(zip(viewer.column(".name"), viewer.column(".percent")[1::2], strict=True))
        assert shown
        for function, share in shown.items():
            assert float(share[:-1]) == pytest.approx(100 * totals[function] / whole, abs=0.006)


@any_browser
def test_a_recording_shows_its_lines(cbpfprof, privileged, workload, tmp_path, browser):
    pprof, html = tmp_path / "run.pb.gz", tmp_path / "run.html"
    flags = ["-F", 997, "--pprof", pprof, "--html", html]
    assert cbpfprof.run(*flags, "--", workload("spin", "-g"), 200).returncode == 0
    samples = Profile(pprof).samples
    with viewing(html, browser, tab="source", search="^main$") as viewer:
        assert viewer.text("#summary").startswith(f"{samples.total:,} samples")
        assert viewer.table()["main"][1] == f"{samples.under('main').total:,}"
        assert re.search(r"spin\.c.* \d+\.\d+%", viewer.text("#source"))


@each_browser
def test_names_stay_text(page_of, browser):
    names = [
        "</script><script>document.title=1</script>",
        '<img src=x onerror="alert(1)">',
        "a&b=c#d%41+é",
        "__proto__",
    ]
    title = "</title><b>'\"é"
    with viewing(page_of(";".join(names) + " 7\n", "--title", title), browser) as viewer:
        assert sorted(viewer.table()) == sorted(names)
        assert viewer.tooltip(0.5, 2).startswith(names[1])
        viewer.click(viewer.place(0.5, 4))
        viewer.page.reload()
        assert viewer.texts(".crumb") == ["all", *names]
        assert viewer.read("document.title") == f"{title} · cbpfprof"
        assert viewer.texts("img, header b") == []


def test_a_page_holds_nothing_that_was_filtered_out(page_of):
    text = page_of(STACKS, "--focus", "parse").read_text()
    data = base64.b64decode(re.search(r'data-name="profile">([^<]*)<', text)[1])
    assert b"parse" in data and b"render" not in data


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"label": "comm=none"}, "No samples pass these filters."),
        ({"focus": "gone"}, "No sample holds gone."),
    ],
)
@any_browser
def test_an_empty_selection_says_so_and_can_be_undone(page_of, state, message, browser):
    with viewing(page_of(STACKS), browser, **state) as viewer:
        assert viewer.text("#message") == message
        viewer.click(".chip")
        assert viewer.table()["main"] == ("0", "100")


@any_browser
def test_a_damaged_page_says_so(page_of, browser):
    html = page_of(STACKS)
    html.write_text(re.sub(r'(data-name="profile">.{40})[^<]*', r"\1", html.read_text()))
    with viewing(html, browser) as viewer:
        assert viewer.text("#message") == "The profile is cut short."


@any_browser
def test_stale_and_senseless_state_is_passed_over(page_of, browser):
    state = {
        "zoom": ["main", "gone"],
        "type": "x",
        "sort": "x",
        "view": "x",
        "span": "9-1",
        "fn": "x",
    }
    with viewing(page_of(STACKS), browser, **state) as viewer:
        assert viewer.texts(".crumb") == ["all", "main"]
        assert viewer.text("#detail-name") == "lex"


@any_browser
def test_a_very_deep_stack_scrolls(page_of, browser):
    with viewing(page_of(";".join(f"f{n}" for n in range(5000)) + " 1\n"), browser) as viewer:
        assert viewer.tooltip(0.5, 1).startswith("f0 ")
        viewer.press("/", *"f4999", "Enter", "Enter")
        assert viewer.texts(".crumb")[-2:] == ["f4998", "f4999"]
        assert viewer.tooltip(0.5, 0) != ""


def test_the_theme_follows_the_system_until_it_is_chosen(page_of):
    background = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] * 1"
    with viewing(page_of(perf_script()), "chromium") as viewer:
        assert viewer.read(background) > 200
        viewer.page.set_color_scheme("dark")
        viewer.page.wait_for(f"{background} < 60")
        viewer.press("t")
        assert viewer.read(background) > 200


SEARCHED = [
    "main",
    "lost_found",
    "operator+",
    "operator new",
    "run()",
    "running",
    "Parse",
    "Sort.x",
]
# Each query, and the names that it finds.
SEARCHES = {
    "[lost]": [],
    "[truncated]": [],
    "[kernel.kallsyms]": [],
    "[lost]|[truncated]": [],
    "^[lost]": [],
    "main [clone .cold]": [],
    "Sort[...]": [],
    "operator||": [],
    "operator|": [],
    "operator|=": [],
    "operator()": [],
    "operator[]": [],
    "operator*": [],
    "^operator+": ["operator+"],
    "un()": ["run()"],
    "z*": [],
    "main|": ["main"],
    "[lost]|main": ["main"],
    "operator||main": ["main"],
    "operator|main": ["main", "operator+", "operator new"],
    "[Pp]arse": ["Parse"],
    "^[A-Z]": ["Parse", "Sort.x"],
    r"run\(\)": ["run()"],
    "op.*new": ["operator new"],
    ".*": SEARCHED,
}


def enter_search(query: str) -> str:
    return f"""{{
        const box = document.querySelector("#search");
        box.value = {json.dumps(query)};
        box.dispatchEvent(new Event("input"));
    }}"""


@each_browser
def test_a_search_for_an_absent_name_finds_nothing(page_of, tmp_path, browser):
    svg = tmp_path / "flame.svg"
    html = page_of("".join(f"{name} 1\n" for name in SEARCHED), "--svg", svg)
    with viewing(html, browser) as viewer:
        for query, names in SEARCHES.items():
            viewer.read(enter_search(query))
            assert sorted(viewer.column(".name")) == sorted(names), query
            assert viewer.text("#matched") == f"{100 * len(names) / len(SEARCHED):.2f}% matched"
    with open_page(svg, browser) as page:
        for query, names in SEARCHES.items():
            page.evaluate(enter_search(query))
            assert page.text("#matched") == f"Matched: {100 * len(names) / len(SEARCHED):.2f}%", (
                query
            )


@any_browser
def test_a_search_finds_markers_and_names_its_whole(page_of, browser):
    stacks = "[lost] 10\n[truncated];operator|| 30\nmain;list 50\nmain 10\n"
    with viewing(page_of(stacks), browser) as viewer:
        for query, share in [("[lost]", 10), ("[lost]|[truncated]", 40), ("operator||", 30)]:
            viewer.read(enter_search(query))
            assert viewer.text("#matched") == f"{share}.00% matched"
        viewer.navigate("location.hash = 'focus=main&search=list'")
        assert viewer.text("#matched") == "83.33% of the focus"


@any_browser
def test_label_shares_have_the_whole_of_the_graph(page_of, browser):
    with viewing(page_of(perf_script()), browser, tab="labels", span="0-995") as viewer:
        assert viewer.tooltip(0.1, 1).startswith("db process Total 33.33%")
        assert viewer.text("#labels section") == "comm 66.67% web hide 33.33% db hide"
        viewer.click("[title='Keep comm=db']")
        assert viewer.text("[title='Keep pid=20']") == "100.00% 20"
        assert viewer.text("#labels section") == (
            "comm, before its own filter 66.67% web hide 33.33% db hide"
        )


@any_browser
def test_labels_and_calls_past_the_50th_can_be_clicked(page_of, browser):
    samples = [perf_sample(f"p{n}", 100 + n, n, f"main;f{n}") * (61 - n) for n in range(60)]
    with viewing(page_of("".join(samples)), browser, tab="labels") as viewer:
        viewer.click_text("#labels button", "and 10 more")
        viewer.click("[title='Keep comm=p59']")
        assert list(viewer.table()) == ["f59", "main"]
        viewer.click("[title='Keep comm=p59']")
        viewer.navigate("location.hash = 'fn=main'")
        viewer.click_text("#calls button", "and 10 more")
        viewer.click("#calls [title=f59]")
        assert viewer.text("#detail-name") == "f59"


@each_browser
def test_no_name_is_cut_inside_a_character(page_of, browser):
    names = [f"{'x' * n}{'🔥' * 400}" for n in range(12)]
    with viewing(
        page_of("".join(f"{name} {n + 1}\n" for n, name in enumerate(names))), browser
    ) as viewer:
        viewer.read("""{
            window.drawn = [];
            const pen = document.querySelector("#flame-canvas").getContext("2d");
            pen.fillText = (text) => drawn.push([text.endsWith("…"), text.isWellFormed()]);
            null;
        }""")
        resize(viewer.page, 1500)
        drawn = viewer.read("drawn")
        assert drawn.count([True, True]) >= 8 and all(is_whole for _, is_whole in drawn)
        for key in ("ArrowUp", "ArrowRight"):
            viewer.press(key)
            assert viewer.read("document.querySelector('.tooltip-name').textContent.isWellFormed()")


@any_browser
def test_the_table_alone_shows_its_zoom(page_of, browser):
    with viewing(page_of(STACKS), browser, view="table", zoom=["main", "parse"]) as viewer:
        assert viewer.texts(".chip") == ["zoom: parse"]
        viewer.click(".chip")
        assert "fill" in viewer.table()


@any_browser
def test_a_new_span_drops_the_zoom(page_of, browser):
    with viewing(page_of(perf_script()), browser, zoom=["web", "main"]) as viewer:
        viewer.click(".timeline-names button:nth-child(2)")
        assert (viewer.texts(".crumb"), list(viewer.table())) == (["all"], ["scan", "main"])


@any_browser
def test_samples_whose_times_were_lost_are_in_no_span(page_of, tmp_path, browser):
    path = write_profile(tmp_path / "a.pb", [(90, [Frame([Line("work")])])])
    # One more Sample of location 3, with a count of 2, and field 2047 with two times on CPU 0.
    sample = bytes([0x08, 3, 0x10, 2, 0xFA, 0x7F, 4, 1, 0, 1, 0])
    path.write_bytes(path.read_bytes() + bytes([0x12, len(sample)]) + sample)
    with viewing(page_of(path), browser, span="0-1") as viewer:
        assert viewer.table() == {"work": ("2", "2")}
        assert "2.17% of the profile" in viewer.text("#summary")
