"""The viewer on a store and on an agent: its controls name what the graph shows."""

import shutil
import time
from contextlib import contextmanager

import pytest

from harness.agent import Agent
from harness.processes import Child
from harness.viewer import any_browser, each_browser, serving, viewing

CHART = ".store-chart canvas"
AXIS_WIDTH = 48


def now_ms():
    return round(time.time() * 1000)


@contextmanager
def agent_on(folder, program, *flags):
    """An agent with a store, which samples `program` alone."""
    busy = Child(program, 600_000).at_gate()
    try:
        busy.release()
        flags = ["-p", busy.pid, "--store", folder / "store", "--listen", "127.0.0.1:0", *flags]
        with Agent(folder, *flags) as agent:
            yield agent
            agent.stop()
    finally:
        busy.stop()


def add_phase(folder, program, *flags):
    """Adds half a second to the store. Returns a range that holds it, and no other phase."""
    start = now_ms()
    with agent_on(folder, program, "--interval", "100ms", *flags) as agent:
        agent.fetch("/debug/pprof/profile?seconds=0.5&format=folded")
    return start, now_ms()


@pytest.fixture(scope="module")
def programs(tmp_path_factory, workload):
    folder = tmp_path_factory.mktemp("programs")
    return {
        name: shutil.copy(workload("spin", f"-DHOT={name}_work"), folder / name)
        for name in ("early", "late")
    }


@pytest.fixture(scope="module")
def two_phases(tmp_path_factory, programs):
    """A store in which `early` ran at 199 Hz, then `late` at 997; and the range of each."""
    folder = tmp_path_factory.mktemp("phases")
    early = add_phase(folder, programs["early"], "-F", 199)
    return folder / "store", early, add_phase(folder, programs["late"], "-F", 997)


@pytest.fixture(scope="module")
def two_modes(tmp_path_factory, programs):
    """A store of CPU time in `early`, then of an event in `late`; and their ranges."""
    folder = tmp_path_factory.mktemp("modes")
    early = add_phase(folder, programs["early"], "-F", 499)
    return folder / "store", early, add_phase(folder, programs["late"], "-e", "task-clock")


def text_of(span):
    return f"{span[0]}-{span[1]}"


def work(viewer):
    return sorted(name for name in viewer.column(".name") if name.endswith("_work"))


def drag_over(viewer, span, *modifiers):
    start, end = (int(ms) for ms in viewer.state()["window"][0].split("-"))
    box = viewer.read(f"document.querySelector({CHART!r}).getBoundingClientRect().toJSON()")
    scale = (box["width"] - AXIS_WIDTH - 2) / (end - start)
    places = [box["x"] + AXIS_WIDTH + scale * (min(max(ms, start), end) - start) for ms in span]
    viewer.page.drag(*((x, box["y"] + 50) for x in places), *modifiers)


@any_browser
def test_a_link_without_a_dragged_range_keeps_its_data(tmp_path, programs, browser):
    with agent_on(tmp_path, programs["late"], "-F", 499, "--interval", "100ms") as agent:
        agent.fetch("/debug/pprof/profile?seconds=0.3&format=folded")
        with viewing(f"{agent.url}/", browser) as viewer:
            link, seen = viewer.state(), (viewer.text("#summary"), viewer.table())
            agent.fetch("/debug/pprof/profile?seconds=0.5&format=folded")
            viewer.click_text(".store-chart button", "15 min")
            viewer.page.wait_for(f"!location.hash.includes({link['window'][0]!r})")
            assert viewer.table()["late_work"] != seen[1]["late_work"]
        with viewing(f"{agent.url}/", browser, **link) as viewer:
            assert (viewer.text("#summary"), viewer.table()) == seen


@each_browser
def test_the_graph_follows_the_chart_and_drops_its_zoom(two_phases, browser):
    store, early, late = two_phases
    state = {"window": text_of((early[0], late[1])), "range": text_of(early), "processes": 0}
    with serving("--store", store) as url, viewing(url, browser, **state) as viewer:
        viewer.click(viewer.place(0.5, 1))
        assert (len(viewer.texts(".crumb")), work(viewer)) == (2, ["early_work"])
        drag_over(viewer, late)
        assert (viewer.texts(".crumb"), work(viewer)) == (["all"], ["late_work"])
        viewer.click_text(".store-chart button", "15 min")
        viewer.page.wait_for("!location.hash.includes('range')")
        assert work(viewer) == ["early_work", "late_work"]
        viewer.navigate(f"location.hash = 'window={text_of(early)}'")
        assert work(viewer) == ["early_work"]


@any_browser
def test_a_base_is_taken_out_of_a_range_that_nobody_picked(two_phases, browser):
    store, early, late = two_phases
    window = text_of((early[0], late[1]))
    with serving("--store", store) as url, viewing(url, browser, window=window) as viewer:
        drag_over(viewer, early, "Shift")
        assert viewer.table()["early_work"] == ("0", "0")
        assert "overlap" not in viewer.text("#filters")
        viewer.navigate(f"location.hash = 'range={window}&baserange={text_of(early)}'")
        assert "The range and its base overlap" in viewer.text("#filters")


@any_browser
def test_ranges_at_two_rates_are_charted_and_compared_as_time(two_phases, browser):
    store, early, late = two_phases
    state = {"range": text_of(late), "baserange": text_of(early), "raw": 1}
    with serving("--store", store) as url, viewing(url, browser, **state) as viewer:
        assert viewer.chosen("#type") == "cpu"
        viewer.page.wait_for("document.querySelectorAll('.store-legend button').length === 2")
        assert viewer.read("document.querySelector('.store-legend button').title") == (
            "Percent of one CPU"
        )


@any_browser
def test_the_type_list_reaches_every_mode_of_a_store(two_modes, browser):
    store, early, late = two_modes
    with serving("--store", store) as url:
        with viewing(url, browser) as viewer:
            assert work(viewer) == ["late_work"]
            assert "ask for the sample type cpu" in viewer.text("#warnings")
            viewer.choose("#type", "cpu")
            assert (work(viewer), viewer.chosen("#type")) == (["early_work"], "cpu")
            viewer.page.wait_for("/^early/.test(document.querySelector('.store-legend').innerText)")
            viewer.choose("#type", "samples")
            assert (work(viewer), viewer.texts(".chip")) == (["early_work"], ["intervals with cpu"])
            viewer.choose("#type", "task-clock")
            assert work(viewer) == ["late_work"]

            viewer.navigate(f"location.hash = 'range={text_of(late)}&baserange={text_of(early)}'")
            assert "nothing to compare with" in viewer.text("#filters")
            assert (work(viewer), viewer.column(".change")) == (["late_work"], [])
        with viewing(f"{url}?sample_type=task-clock", browser, range=text_of(early)) as viewer:
            assert "no sample type is called 'task-clock'" in viewer.text("#message")
            viewer.choose("#type", "cpu")
            assert work(viewer) == ["early_work"]


@any_browser
def test_a_recording_is_named_and_kept(two_phases, tmp_path, programs, browser):
    store, early, _ = two_phases
    shutil.copytree(store, tmp_path / "store")
    status = ".store-chart .plot-status"
    with (
        agent_on(tmp_path, programs["late"], "-F", 499) as agent,
        viewing(f"{agent.url}/", browser) as viewer,
    ):
        dates = viewer.text(status)
        viewer.read("document.querySelector('#seconds').options[0].value = 0.3")
        recordings = []
        for _ in range(2):
            viewer.click("#record")
            recordings.append((viewer.text("#summary"), viewer.table()))
        assert (viewer.text(status), work(viewer)) == ("The graph shows a recording", ["late_work"])
        drag_over(viewer, early)
        assert (viewer.texts(".chip"), work(viewer)) == ([], ["early_work"])
        for recording in reversed(recordings):
            viewer.navigate("history.back()")
            assert (viewer.text("#summary"), viewer.table()) == recording
        assert sum("seconds=" in url.partition("#")[0] for url in viewer.page.requests) == 2
        assert viewer.texts(".chip") == ["a recording of 0.3 s"]
        viewer.click(".chip")
        assert viewer.text(status) == dates


@any_browser
def test_a_page_opened_before_the_first_interval_comes_to_show_it(tmp_path, programs, browser):
    (tmp_path / "agent.yaml").write_text("interval: 10m\n")
    with (
        agent_on(tmp_path, programs["early"], "-F", 499, "--config", "agent.yaml") as agent,
        viewing(f"{agent.url}/", browser) as viewer,
    ):
        assert viewer.text("#message").startswith("The store has no interval yet")
        (tmp_path / "agent.yaml").write_text("interval: 100ms\n")
        assert "reloaded" in agent.reload()
        viewer.page.wait_for("document.body.dataset.status === 'ready'", 60)
        assert work(viewer) == ["early_work"]
        viewer.page.wait_for("/^early/.test(document.querySelector('.store-legend').innerText)")
