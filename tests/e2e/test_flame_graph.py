"""--svg, as a picture and in a browser; and folded stacks, as another program draws them."""

import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.browser import open_page
from harness.inferno import find_inferno
from harness.profiler import PROGRAM
from harness.viewer import any_browser, each_browser
from harness.workloads import ROOT

SVG = "{http://www.w3.org/2000/svg}"
WIDTH = 1176
STACKS = """\
app;main;parse;parse;read_[k] 30
app;main;parse 10
app;main;parse! 5
app;main;draw;blend_[i] 35
app;main;draw;read_[k] 15
vm;hot_[j] 5
"""
BEFORE = "app;keep 100\napp;grow 20\napp;old;leaf 60\napp 20\n"
AFTER = "app;keep 50\napp;grow 40\napp;fresh 10\n"


@dataclass
class Frame:
    name: str
    details: str
    kind: str
    x: float
    y: float
    width: float
    fill: str


def frames_of(path: Path) -> list[Frame]:
    frames = []
    for title, box, kind in [
        (group[0].text, group[1].attrib, group.get("class"))
        for group in ElementTree.parse(path).find(f"{SVG}g[@id='frames']")
    ]:
        name, _, details = title[:-1].rpartition(" (")
        place = (float(box[key]) for key in ("x", "y", "width"))
        frames.append(Frame(name, details, kind, *place, box["fill"]))
    return frames


def header_text(path: Path, part: str) -> str:
    return " ".join(ElementTree.parse(path).find(f".//*[@id='{part}']").itertext())


def titled(frames: list[Frame]) -> list[tuple[str, int]]:
    return [(frame.name, int(frame.details.split()[0])) for frame in frames]


@pytest.fixture
def draw(cbpfprof, tmp_path):
    def run(stacks: str, *flags: object) -> Path:
        (tmp_path / "in.folded").write_text(stacks)
        result = cbpfprof.run("convert", "in.folded", "--svg", "flame.svg", *flags)
        assert result.returncode == 0, result.stderr
        return tmp_path / "flame.svg"

    return run


@pytest.fixture
def compare(cbpfprof, tmp_path):
    def run(name: str, *flags: object) -> Path:
        (tmp_path / "a.folded").write_text(BEFORE)
        (tmp_path / "b.folded").write_text(AFTER)
        result = cbpfprof.run("diff", "a.folded", "b.folded", "-o", name, *flags)
        assert result.returncode == 0, result.stderr
        return tmp_path / name

    return run


def test_frames_are_as_wide_as_their_share_and_stand_on_their_callers(draw):
    frames = frames_of(draw(STACKS))
    assert titled(frames) == [
        ("all", 100), ("app", 95), ("main", 95), ("draw", 50), ("blend", 35), ("read", 15),
        ("parse", 40), ("parse", 30), ("read", 30), ("parse!", 5), ("vm", 5), ("hot", 5),
    ]  # fmt: skip
    for frame, (_, count) in zip(frames, titled(frames), strict=True):
        assert frame.width == pytest.approx(WIDTH * count / 100, abs=1.1)
    starts = [round((frame.x - frames[0].x) / WIDTH * 100) for frame in frames]
    assert starts == [0, 0, 0, 0, 0, 35, 50, 50, 50, 90, 95, 95]
    assert [(frames[0].y - f.y) / 17 for f in frames] == [0, 1, 2, 3, 4, 4, 3, 4, 5, 3, 1, 2]


def test_kinds_have_colours_and_a_legend(draw):
    path = draw(STACKS)
    frames = {frame.name: frame for frame in frames_of(path)}
    chosen = [frames[name] for name in ("main", "read", "blend", "hot")]
    assert [frame.kind for frame in chosen] == ["native", "kernel", "inlined", "JIT"]
    assert len({frame.fill for frame in chosen}) == 4
    assert {frame.kind for frame in chosen} <= set(header_text(path, "legend").split())


def test_the_order_of_the_input_does_not_change_the_file(draw):
    first = draw(STACKS).read_bytes()
    assert draw("".join(reversed(STACKS.splitlines(True)))).read_bytes() == first


def test_icicle_reverse_and_min_width(draw):
    frames = frames_of(draw(STACKS, "--icicle"))
    assert frames[0].y == min(frame.y for frame in frames)

    frames = frames_of(draw(STACKS, "--reverse"))
    leaves = [frame for frame in frames if frame.y == frames[1].y]
    assert titled(leaves) == [("blend", 35), ("hot", 5), ("parse", 10), ("parse!", 5), ("read", 45)]
    assert leaves[-1].kind == "kernel"

    assert min(n for _, n in titled(frames_of(draw(STACKS, "--min-width", 100)))) == 15
    tiny = "big 1000000\ntiny 1\n"
    assert len(frames_of(draw(tiny))) == 2
    assert len(frames_of(draw(tiny, "--min-width", 0))) == 3


@pytest.mark.parametrize("value", ["-1", "wide", "nan", "", "1%"])
def test_a_bad_min_width_is_wrong_usage(cbpfprof, value):
    result = cbpfprof.run("convert", "in.folded", "--svg", "-", f"--min-width={value}")
    assert result.returncode == 2
    assert "--min-width" in result.stderr


def test_very_deep_stacks_and_long_names_are_cut(draw):
    path = draw(";".join(["f"] * 1500) + " 1\n" + "x" * 10_000 + " 1\n")
    frames = frames_of(path)
    assert len(frames) == 1 + 1024 + 1
    assert frames[-1].name == "x" * 4095 + "…"
    assert "cut at 1024 frames" in header_text(path, "summary")


def test_a_recording_is_drawn_under_its_process(cbpfprof, tmp_path):
    loop = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"
    recording = cbpfprof.record("--svg", "flame.svg", "--", "sh", "-c", loop)
    frames = frames_of(tmp_path / "flame.svg")
    assert titled(frames)[0] == ("all", recording.samples.total)
    assert ("sh", "process") in [(f.name, f.kind) for f in frames if f.y == frames[1].y]

    result = cbpfprof.run("convert", recording.path, "--sample-type", "cpu", "-o", "cpu.svg")
    assert result.returncode == 0, result.stderr
    number, unit = frames_of(tmp_path / "cpu.svg")[0].details.split(",")[0].split()
    seconds = float(number) * {"ms": 1e-3, "s": 1}[unit]
    assert seconds == pytest.approx(recording.samples.total / 997, rel=0.01)

    result = cbpfprof.run("convert", recording.path, "--sample-type", "heap", "-o", "heap.svg")
    assert result.returncode == 1
    assert "samples, cpu" in result.stderr
    assert not (tmp_path / "heap.svg").exists()


def test_a_difference_is_red_and_blue_and_shows_what_vanished(compare):
    path = compare("diff.svg")
    frames = frames_of(path)
    drawn = {frame.name: frame for frame in frames if frame.kind != "vanished"}
    assert (
        drawn["grow"].details
        == "40 samples, 40.00%; was 10 samples, +300.0% of that, +30.00% of the base"
    )
    assert drawn["fresh"].details == "10 samples, 10.00%; new, +10.00% of the base"
    gone = [frame for frame in frames if frame.kind == "vanished"]
    assert [frame.name for frame in gone] == ["[vanished]", "app", "old", "leaf"]
    assert gone[0].width == pytest.approx(WIDTH * 30 / 130, abs=1.1)
    assert "30.00% of it vanished" in header_text(path, "summary")

    def hue_and_saturation(frame: Frame) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", frame.fill)[:2]]

    assert hue_and_saturation(drawn["keep"])[1] == 0
    assert hue_and_saturation(drawn["grow"])[0] < 20 < hue_and_saturation(drawn["grow"])[1]
    assert 200 < hue_and_saturation(gone[-1])[0] < 240


@pytest.mark.parametrize("flags", [[], ["--raw"]], ids=["shares", "raw"])
def test_a_frame_has_the_change_that_the_table_gives(cbpfprof, tmp_path, flags):
    (tmp_path / "a").write_text("main;f 100\nmain;g 600\nmain;gone 50\n")
    (tmp_path / "b").write_text("main;f 330\nmain;g 110\nmain;h 70\n")
    result = cbpfprof.run("diff", "a", "b", "--json", "--svg", "d.svg", *flags)
    changes = {row["symbol"]: row["total"] for row in json.loads(result.stdout)["rows"]}
    details = {frame.name: frame.details for frame in frames_of(tmp_path / "d.svg")}
    for name in "fgh":
        assert details[name].endswith(f", {changes[name]['change_percent']:+.2f}% of the base")


def test_a_folded_difference_has_two_columns(compare):
    assert compare("diff.folded").read_text().splitlines() == [
        "app 10 0", "app;fresh 0 10", "app;grow 10 40", "app;keep 50 50", "app;old;leaf 30 0",
    ]  # fmt: skip
    assert "app;keep 100 50\n" in compare("raw.folded", "--raw").read_text()


def drawn_by_peer(path: Path) -> list[tuple[str, int]]:
    if not (peer := find_inferno(PROGRAM) or shutil.which("flamegraph.pl")):
        pytest.skip("neither Inferno nor FlameGraph is installed")
    result = subprocess.run([peer, "--minwidth", "0", path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    titles = ElementTree.fromstring(result.stdout).iter(f"{SVG}title")
    found = [re.fullmatch(r"(.*) \(([\d,]+) samples, .*\)", title.text) for title in titles]
    return sorted((match[1], int(match[2].replace(",", ""))) for match in found if match)


def totals(frames: list[tuple[str, int]]) -> Counter[str]:
    return sum((Counter({name: count}) for name, count in frames), Counter())


def test_another_program_draws_the_same_totals(draw, tmp_path):
    source = ROOT.parent / "shared/data/flamegraph-perf-js-stacks-01.folded"
    stacks = STACKS + (source.read_text() if source.exists() else "")
    ours = frames_of(draw(stacks, "--min-width", 0, "--folded", "out.folded"))
    # By name, since the peers draw `parse` in two parts, around `parse!`.
    assert totals(drawn_by_peer(tmp_path / "out.folded")) == totals(titled(ours))


def test_another_program_draws_a_folded_difference(compare):
    drawn = [pair for pair in drawn_by_peer(compare("diff.folded")) if pair[1]]
    assert drawn == [("all", 100), ("app", 100), ("fresh", 10), ("grow", 40), ("keep", 50)]


def box(index: int) -> str:
    return f"#frames g:nth-child({index + 1}) rect"


def shown(page) -> list[tuple[str, int]]:
    """The frames in view, each with its width as a percentage of the root's."""
    boxes = page.evaluate("""[...document.querySelectorAll("#frames g")].map((g) =>
        [g.firstChild.textContent.split(" ")[0], g.children[1].getBoundingClientRect().width])""")
    return [(name, round(100 * width / boxes[0][1])) for name, width in boxes if width]


@each_browser
def test_hover_zoom_reset_and_resize(draw, browser):
    path = draw(STACKS)
    with open_page(path, browser) as page:
        whole = shown(page)
        assert whole == titled(frames_of(path))
        page.hover(box(5))
        assert page.text("#details") == "read  15 samples, 15.00%  [kernel]"
        page.click(box(3))
        path_to_draw = [(name, 100) for name in ("all", "app", "main", "draw")]
        assert shown(page) == [*path_to_draw, ("blend", 70), ("read", 30)]
        page.click("#reset")
        assert shown(page) == whole
        page.resize(2000, 600)
        page.wait_for(f"document.querySelector('{box(0)}').getBoundingClientRect().width > 1900")
        assert (page.errors, set(page.requests) - {path.as_uri()}) == ([], set())


@any_browser
def test_search_counts_each_sample_once(draw, browser):
    with open_page(draw(STACKS), browser) as page:
        for query, share, count in [("^parse$", 40, 2), ("read|parse", 60, 5), ("a(", 0, 0)]:
            page.press("/")
            page.type(query)
            assert page.text("#matched") == f"Matched: {share}.00%"
            assert page.evaluate("document.querySelectorAll('.match').length") == count
            page.press("Escape")
            assert page.text("#matched") == ""
        page.open(draw(STACKS, "--min-width", 200))
        page.press("f", "Control")
        page.type("read")
        assert page.text("#matched") == "Matched: at least 30.00%"
        assert page.errors == []


@each_browser
def test_the_keyboard_moves_zooms_and_finds(draw, browser):
    with open_page(draw(STACKS), browser) as page:
        whole = shown(page)
        for key in ["ArrowUp"] * 4 + ["ArrowRight", "Enter"]:
            page.press(key)
        assert shown(page)[3:] == [("parse", 100), ("parse", 75), ("read", 75)]
        page.press("Backspace")
        assert page.text("#details").startswith("main ")
        page.press("Escape")
        assert shown(page) == whole
        page.type("/read")
        page.press("Enter")
        assert page.text("#details").startswith("read  30 ")
        page.press("n")
        assert page.text("#details").startswith("read  15 ")
        assert page.errors == []


@each_browser
def test_hostile_names_stay_text(draw, browser):
    names = ["</title><script>window.hit=1</script>", "a&amp]]>\"'%s%n (x)", "e\x1b[2J\uffff漢"]
    path = draw(";".join(names) + " 1\n", "--title", names[0] + "\x01")
    assert [frame.name for frame in frames_of(path)[1:]] == [*names[:2], "e?[2J?漢"]
    with open_page(path, browser) as page:
        page.click(box(2))
        assert page.text("#details").startswith(names[1])
        assert page.text("#title") == names[0] + "?"
        assert page.evaluate("[window.hit, document.querySelectorAll('script').length]") == [
            None,
            1,
        ]
        assert page.errors == []


@any_browser
def test_it_is_a_picture_without_its_script(draw, tmp_path, browser):
    path = draw(STACKS)
    labels = [text.text for text in ElementTree.parse(path).iterfind(f"*/*/{SVG}text")]
    assert {"main", "blend", "hot"} <= set(labels)
    (tmp_path / "page.html").write_text('<img src="flame.svg">')
    with open_page(tmp_path / "page.html", browser) as page:
        assert page.evaluate("document.images[0].naturalWidth") == 1200
