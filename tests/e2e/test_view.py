"""`view`, the agent's page, and the parts of the page that need a server or a timeline."""

import base64
import json
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from urllib.parse import parse_qs, urlencode

import pytest

from harness.agent import Agent
from harness.browser import open_page
from harness.processes import Child
from harness.profiler import PROGRAM
from harness.viewer import any_browser, each_browser, serving
from harness.workloads import ROOT, SOURCES

FIXTURE_STORE = ROOT / "tests/fixtures/store-v1"
MARKUP = "<img src=x>"
ONE_EVENT = "web 1/1 [000] 5.000000: 1000 {}:\n\t100 main (/bin/web)\n\n"


def get(url, headers=None, **parameters):
    """The status, the body and the headers."""
    request = urllib.request.Request(f"{url}?{urlencode(parameters)}", headers=headers or {})
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read(), reply.headers


def get_json(url, **parameters):
    status, body, _ = get(url, **parameters)
    assert status == 200, body
    return json.loads(body)


def whole_store(url):
    return get_json(f"{url}viewer/sources")["store"]


def state(page, key):
    return parse_qs(page.evaluate("location.hash.slice(1)")).get(key, [None])[0]


def numbers(page, key):
    return [float(number) for number in state(page, key).split("-")]


def place(page, selector, across, down=0.5):
    box = page.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def wait_for_functions(page, present, absent=None):
    rows = "document.querySelector('#function-rows').textContent"
    page.wait_for(f"{rows}.includes({present!r}) && !{rows}.includes({absent or '(none)'!r})")


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.folded").write_text("main;alpha 3\nmain;noise 1\n")
    (tmp_path / 'b"\udcff.folded').write_text("main;beta 5\n")
    return [tmp_path / "a.folded", tmp_path / 'b"\udcff.folded']


@pytest.fixture(scope="module")
def history(tmp_path_factory, workload):
    """A store in which `early` ran, then nothing, then `late`; and a time between them."""
    folder = tmp_path_factory.mktemp("history")
    early = shutil.copy(workload("spin", "-DHOT=early_work"), folder / "early")
    late = shutil.copy(workload("spin", "-DHOT=late_work"), folder / MARKUP)
    with Agent(folder, "--store", folder / "store", "--interval", "100ms", "-F", 499) as agent:
        Child(early, 400).finish()
        time.sleep(0.3)
        between_ms = time.time() * 1000
        time.sleep(0.3)
        Child(late, 800).finish()
        agent.stop()
    return folder / "store", between_ms


def test_files_are_served_alone_merged_and_filtered(files):
    with serving("--ignore", "noise", *files) as url:
        sources = get_json(f"{url}viewer/sources")
        first, second, both = (
            get(f"{url}viewer/profile", **asked)[1] for asked in ({"file": 0}, {"file": 1}, {})
        )
    assert url.startswith("http://127.0.0.1:")
    assert [file["name"].split("/")[-1] for file in sources.pop("files")] == [
        "a.folded",
        'b"\ufffd.folded',
    ]
    assert sources == {"store": None, "live": False, "hasSource": False}
    assert [(b"alpha" in body, b"beta" in body) for body in (first, second, both)] == [
        (True, False),
        (False, True),
        (True, True),
    ]
    assert b"noise" not in both


def test_files_of_different_types_are_served_alone_but_not_added(cbpfprof, tmp_path):
    assert cbpfprof.run("query", "--store", FIXTURE_STORE, "--pprof", "cpu.pb.gz").returncode == 0
    (tmp_path / "faults.perf").write_text(ONE_EVENT.format("page-faults"))
    with serving(tmp_path / "faults.perf", tmp_path / "cpu.pb.gz") as url:
        status, body, _ = get(f"{url}viewer/profile")
        assert (status, b"cannot add" in body, b"cpu.pb.gz" in body) == (400, True, True)
        assert get(f"{url}viewer/profile", file=1)[0] == 200


@any_browser
def test_files_are_compared_by_the_names_that_diff_gives(tmp_path, browser):
    before, after = tmp_path / "before.folded", tmp_path / "after.folded"
    before.write_text("main;parse.isra.0 1\nmain;retired 3\n")
    after.write_text("main;parse.part.2 3\nmain;added 1\n")
    with serving(before, after) as url, open_page(f"{url}#file=1", browser) as page:
        wait_for_functions(page, "parse.part.2")
        page.evaluate("location.hash = 'file=1&base=0'")
        wait_for_functions(page, "retired", "parse.")
        rows = page.evaluate(
            "[...document.querySelector('#function-rows').children].map(row => row.textContent)"
        )
        assert ["+50.00%" in row for row in rows if "parse" in row] == [True]
        assert get(f"{url}viewer/profile", file=1, base=2)[0] == 404


@any_browser
def test_files_are_added_as_convert_adds_them(files, tmp_path, browser):
    (tmp_path / "timed.perf").write_text(ONE_EVENT.format("cpu-clock"))
    with serving(tmp_path / "timed.perf", files[0]) as url, open_page(url, browser) as page:
        wait_for_functions(page, "alpha")
        assert page.evaluate("document.querySelector('#summary').innerText").startswith("5 samples")
        assert page.evaluate("document.querySelector('#toggle-timeline').hidden")
        assert "a.folded has none, so the sum has none" in page.text("#warnings")


@pytest.mark.parametrize("kept_bytes", [-20, 60])
@any_browser
def test_damage_to_a_store_is_in_plain_sight(tmp_path, kept_bytes, browser):
    (segment,) = shutil.copytree(FIXTURE_STORE, tmp_path / MARKUP).glob("*.seg")
    segment.write_bytes(segment.read_bytes()[:kept_bytes])
    with serving("--store", segment.parent) as url, open_page(url, browser) as page:
        page.wait_for("document.querySelector('#warnings').offsetHeight > 0")
        assert f"{MARKUP}/{segment.name} is torn or damaged" in page.text("#warnings")
        page.wait_for(f"document.body.dataset.status == {'ready' if kept_bytes < 0 else 'empty'!r}")


def test_a_bad_request_gets_one_line(files):
    cases = [
        ("profile", {"file": 2}, 404, "no such file"),
        ("profile", {"file": "-1"}, 400, "not a whole number"),
        ("profile", {"from": "9" * 30, "to": 1}, 400, "not a whole number"),
        ("profile", {"from": 2, "to": 2}, 400, "a later to"),
        ("profile", {"from": 1, "to": 2}, 404, "no history"),
        ("profile", {"seconds": 1}, 404, "only an agent"),
        ("profile", {"colour": 1}, 400, "colour: no such parameter"),
        ("chart", {"from": 1, "to": 2, "buckets": 2001}, 400, "from 1 to 2000"),
        ("source", {"path": files[0]}, 404, "--source-dir"),
    ]
    with serving(*files) as url:
        for route, parameters, expected, cause in cases:
            status, body, _ = get(f"{url}viewer/{route}", **parameters)
            assert (status, cause in body.decode(), body.count(b"\n")) == (expected, True, 1), body
        assert get(url, {"Host": "example.test"})[0] == 403


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "needs a profile's file"),
        (["a.folded", "--store", "."], 2, "not both"),
        (["a.folded", "--listen", "0.0.0.0:0"], 2, "--token-file"),
        (["missing"], 1, "missing"),
        (["--store", "missing"], 1, "cannot read the store missing"),
        (["a.folded", "--source-dir", "missing"], 1, "source folder missing"),
    ],
)
def test_a_bad_start_says_why(cbpfprof, files, arguments, status, cause):
    result = cbpfprof.run("view", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_cleanly(spawn, files, number):
    with files[0].open() as stdin:
        process = spawn(PROGRAM, "view", "-", stdin=stdin, stderr=subprocess.PIPE)
    assert b"alpha" in get(f"{process.read_line()}viewer/profile")[1]
    process.send_signal(number)
    assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_it_needs_no_privileges_and_can_ask_for_a_token(privileged, spawn, tool, tmp_path):
    (tmp_path / "token").write_text("word\n")
    bare = [tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    flags = ["--store", FIXTURE_STORE, "--token-file", tmp_path / "token"]
    url = spawn(*bare, PROGRAM, "view", *flags).read_line() + "viewer/profile"
    assert get(url)[0] == 401
    assert get(url, {"Authorization": "Bearer word"}, **{"from": 0, "to": 2 * 10**12})[0] == 200


def test_the_chart_agrees_with_query(cbpfprof, history):
    store, _ = history
    folded = cbpfprof.run("query", "--store", store, "--comm", "^early$", "--folded", "-").stdout
    samples = sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines())
    with serving("--store", store, "--comm", "^early$") as url:
        (series,) = get_json(f"{url}viewer/chart", **whole_store(url))["series"]
        profile = get(f"{url}viewer/profile", **whole_store(url))[1]
    assert series["comm"] == "early"
    assert sum(series["cpuMs"]) == pytest.approx(samples * 1000 / 499, rel=0.001)
    assert (b"early_work" in profile, b"late_work" in profile) == (True, False)


@any_browser
def test_dragging_on_the_chart_picks_the_range_and_its_base(history, browser):
    store, between_ms = history
    chart = ".store-chart canvas"
    with serving("--store", store) as url, open_page(url, browser) as page:
        span = whole_store(url)
        page.wait_for(f"document.querySelector('.store-legend')?.textContent.includes({MARKUP!r})")
        (left, y), (right, _) = place(page, chart, 0), place(page, chart, 1)
        share = (between_ms - span["from"]) / (span["to"] - span["from"])
        between = (left + 48 + share * (right - left - 48), y)

        page.drag(between, (left + 1, y))
        wait_for_functions(page, "early_work", "late_work")
        page.drag(between, (right - 1, y))
        wait_for_functions(page, "late_work", "early_work")
        late = numbers(page, "range")

        page.click(".store-chart [aria-pressed]")
        page.drag((left + 1, y), between)
        assert numbers(page, "baserange") == pytest.approx([span["from"], between_ms], abs=20)
        wait_for_functions(page, "early_work")
        page.click(".store-chart [aria-pressed]")
        assert (state(page, "baserange"), numbers(page, "range")) == (None, late)

        page.drag((left + 1, y), between, "Shift")
        assert numbers(page, "baserange") == pytest.approx([span["from"], between_ms], abs=20)

        page.evaluate(f"document.querySelector({chart!r}).focus()")
        page.press("ArrowLeft")
        assert numbers(page, "range")[0] < late[0]
        page.click(".store-legend button")
        assert state(page, "label").startswith("comm=")
        page.evaluate(f"document.querySelector({chart!r}).focus()")
        page.press("-")
        start, end = numbers(page, "window")
        assert end - start == 2 * (span["to"] - span["from"])
        assert page.evaluate("document.images.length") == 0
        assert page.errors == []


@each_browser
def test_the_timeline_selects_a_time_and_a_thread(tmp_path, browser):
    def sample(name, tid, ms, function):
        return f"{name} 7/{tid} [000] {100 + ms / 1000:.6f}: 1 cpu-clock:\n\t1 {function} (/x)\n\n"

    samples = [sample("one", 7, ms, "first" if ms < 2000 else "last") for ms in range(0, 4000, 10)]
    samples += [sample(MARKUP, 8, ms, "helper") for ms in range(3000, 3500, 10)]
    (tmp_path / "perf.txt").write_text("".join(samples))
    heat, lanes = ".timeline-heat canvas", ".timeline-lanes canvas"
    with serving(tmp_path / "perf.txt") as url, open_page(f"{url}#timeline=1", browser) as page:
        page.wait_for("document.querySelectorAll('.timeline-name').length === 2")
        # The map is 100 of the canvas's 118 pixels, and a second runs from its bottom to its top.
        page.drag(place(page, heat, 0.1, 49 / 118), place(page, heat, 0.4, 1 / 118))
        assert numbers(page, "span") == [500, 2000]
        wait_for_functions(page, "first", "last")
        page.press("ArrowRight")
        page.press("ArrowUp", "Shift")
        assert numbers(page, "span") == [1500, 3020]
        page.press("Escape")
        assert state(page, "span") is None

        page.click(".timeline-names button:nth-child(2)")
        assert page.text(".timeline-names [aria-pressed=true] .timeline-name") == f"{MARKUP} 8"
        wait_for_functions(page, "helper", "last")
        page.drag(place(page, lanes, 0.6, 0.25), place(page, lanes, 0.9, 0.25))
        assert numbers(page, "span") == pytest.approx([2400, 3600, 7], rel=0.01)
        wait_for_functions(page, "last", "helper")
        assert page.errors == []


@any_browser
def test_source_comes_only_from_named_folders(cbpfprof, workload, tmp_path, browser):
    recording = cbpfprof.record("--", workload("spin", "-g"), 200)
    copy = tmp_path / "checkout"
    copy.mkdir()
    text = (SOURCES / "spin.c").read_text().replace("HOT(number", f"/*{MARKUP}*/HOT(number")
    (copy / "spin.c").write_bytes(text.replace("\n", "\r\n").encode())
    (copy / "notes").write_text("private")
    (copy / ".env").write_text("private")
    hot_row = "document.querySelector('.source-pane tr[style]')?.innerText"
    line = next(n for n, words in enumerate(text.splitlines(), 1) if MARKUP in words)

    with serving(recording.path, "--source-dir", copy) as url:
        assert get(f"{url}viewer/source", path=copy / "notes")[0] == 404
        assert get(f"{url}viewer/source", path=SOURCES / "workload.h")[0] == 404
        with open_page(f"{url}#fn=main&tab=source", browser) as page:
            assert f"%\t{line}\t    /*{MARKUP}*/HOT(number(argv[1]));" in page.wait_for(hot_row)
    with serving(recording.path) as url, open_page(f"{url}#fn=main&tab=source", browser) as page:
        assert page.wait_for(hot_row).split()[-1] == str(line)
    with serving("--store", FIXTURE_STORE, "--source-dir", copy) as url:
        assert get_json(f"{url}viewer/source", path="../x/spin.c")["path"] == str(copy / "spin.c")
        assert get(f"{url}viewer/source", path="x/../.env")[0] == 404


@each_browser
def test_a_browser_uses_an_agent_with_a_token_and_no_store(tmp_path, spawn, workload, browser):
    (tmp_path / "token").write_text("word\n")
    spawn(workload("spin"), 600_000).at_gate().release()
    flags = ["--listen", "127.0.0.1:0", "--token-file", tmp_path / "token"]
    login = {"Authorization": "Basic " + base64.b64encode(b":word").decode()}
    with Agent(tmp_path, *flags, "-F", 499) as agent:
        for route in ("", "viewer/sources", "viewer/profile", "viewer/chart", "viewer/source"):
            assert get(f"{agent.url}/{route}", {"Accept": "text/html"})[0] == 401
        assert get(f"{agent.url}/viewer/source", login, path=SOURCES / "spin.c")[0] == 404
        with open_page(f"http://x:word@{agent.address}/#seconds=0.5", browser) as page:
            wait_for_functions(page, "hot")
            page.click("#toggle-inverted")
            assert page.errors == []


@each_browser
def test_an_agent_serves_its_store_and_sandboxes_what_a_browser_runs(history, tmp_path, browser):
    store = shutil.copytree(history[0], tmp_path / "store")
    types = {"svg": "image/svg+xml", "html": "text/html", "speedscope": "application/json"}
    with Agent(tmp_path, "--listen", "127.0.0.1:0", "--store", store) as agent:
        for name, expected in (types | {"folded": "text/plain"}).items():
            status, body, headers = get(f"{agent.url}/api/v1/profile", format=name)
            assert (status, headers.get_content_type()) == (200, expected), body
            assert ("sandbox" in headers.get("Content-Security-Policy", "")) == (
                name in ("svg", "html")
            )
        for path in ("/", "/api/v1/profile?format=html"):
            with open_page(agent.url + path, browser) as page:
                wait_for_functions(page, "late_work")
                page.click("#toggle-inverted")
                page.click("#theme")
                assert page.errors == []
