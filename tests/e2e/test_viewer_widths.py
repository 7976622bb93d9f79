"""Names have room, and numbers are whole, in every window from 375 pixels."""

import json

import pytest

from harness.browser import open_page
from harness.made_profile import Frame, Line, write_profile
from harness.viewer import each_browser, perf_sample, resize, serving, viewing
from harness.workloads import ROOT

WIDTHS = [375, 480, 600, 700, 800, 801, 850, 950, 1050, 1150, 1280, 1920]
NAME = "handle_client_request"


def cut_texts(page, selector):
    """The texts that the window, or an element around them, cuts at the side."""
    found = page.evaluate(f"""[...document.querySelectorAll({json.dumps(selector)})]
        .filter((element) => element.checkVisibility())
        .map((element) => {{
            const range = document.createRange();
            range.selectNodeContents(element);
            const text = range.getBoundingClientRect();
            let isCut = text.left < -1 || text.right > innerWidth + 1;
            for (let around = element; around; around = around.parentElement) {{
                const box = around.getBoundingClientRect();
                if (getComputedStyle(around).overflowX !== "visible" && text.width)
                    isCut ||= text.left < box.left - 1 || text.right > box.right + 1;
            }}
            return [element.textContent, isCut];
        }})""")
    assert found, selector
    return [text for text, is_cut in found if is_cut]


def assert_nothing_is_cut(viewer, *selectors):
    viewer.read("null")
    for width in WIDTHS:
        resize(viewer.page, width)
        assert viewer.read("document.documentElement.scrollWidth") <= width
        for selector in selectors:
            assert cut_texts(viewer.page, selector) == [], (width, selector)


@each_browser
@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["shares", "raw"])
def test_a_comparison_has_its_names_and_whole_numbers(cbpfprof, tmp_path, browser, flags):
    for name, wait_ns in (("a.pb", 2_345_678), ("b.pb", 981_550_000)):
        stack = [Frame([Line(NAME)]), Frame([Line("main")])]
        samples = [(wait_ns, stack), (123_450, stack[1:])]
        write_profile(tmp_path / name, samples, "/lib/libserver.so", "", ("wall", "nanoseconds"))
    assert cbpfprof.run("diff", "a.pb", "b.pb", *flags, "--html", "diff.html").returncode == 0
    with viewing(tmp_path / "diff.html", browser) as viewer:
        assert "981.55 ms" in viewer.column(".amount")
        cells = [
            "td.name",
            "td.change",
            "td .amount",
            "th button",
            "#calls .item > *",
            "#detail-name",
        ]
        assert_nothing_is_cut(viewer, *cells, "td.share", "#filters > *", "#legend span")


@each_browser
def test_large_counts_and_a_timeline_are_whole(tmp_path, browser):
    (tmp_path / "a").write_text(f"main;{NAME} 123456789012\n")
    samples = [perf_sample("web", 1234567, 10 * n, f"main;{NAME}") for n in range(300)]
    (tmp_path / "b").write_text("".join(samples))
    with serving(tmp_path / "a", tmp_path / "b") as url, viewing(url, browser, file=0) as viewer:
        assert_nothing_is_cut(viewer, "td.name", "td .amount", "td .percent", "#summary")
        viewer.navigate("location.hash = 'file=1&tab=labels&span=10-1500-1234567&basespan=0-20'")
        parts = [".plot-status", ".timeline-share", "#labels .percent", "#filters > span"]
        assert_nothing_is_cut(viewer, *parts, "header :is(button, label)", "#toolbar button")


@each_browser
def test_a_store_names_both_of_its_ranges(browser):
    ranges = {"range": "1000000000000-2000000000000", "baserange": "900000000000-2000000000000"}
    store = ROOT / "tests/fixtures/store-v1"
    with serving("--store", store) as url, viewing(url, browser, **ranges) as viewer:
        viewer.page.wait_for("document.querySelector('.store-legend span')")
        assert " against " in viewer.text(".plot-status")
        assert_nothing_is_cut(viewer, ".plot-status", ".store-chart button", "td.share")


@each_browser
def test_the_header_of_a_flame_graph_fits_and_covers_no_frame(cbpfprof, tmp_path, browser):
    (tmp_path / "a").write_text(f"main;{NAME} 1234567\nmain;gone 765432\n")
    (tmp_path / "b").write_text(f"main;{NAME} 7654321\n")
    assert cbpfprof.run("diff", "a", "b", "--icicle", "--svg", "diff.svg").returncode == 0
    parts = [
        "#title",
        "#matched",
        "#search",
        "#reset",
        "#summary",
        "#legend",
        "#details",
        "#frames",
    ]
    with open_page(tmp_path / "diff.svg", browser) as page:
        page.type("/client")
        page.press("Enter")
        for width in WIDTHS:
            resize(page, width)
            assert page.text("#details").startswith(NAME), width
            assert cut_texts(page, "#title, #matched, #reset, #summary, #legend, #details") == []
            boxes = page.evaluate(
                f"{parts}.map((id) => document.querySelector(id).getBoundingClientRect().toJSON())"
            )
            for index, a in enumerate(boxes):
                for b in boxes[:index]:
                    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
                    down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
                    assert min(across, down) <= 1, (width, parts[index])
        assert page.errors == []
