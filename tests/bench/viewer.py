"""The viewer in headless Chromium, without a GPU, on 100,000 distinct stacks written with --html.

The first paint runs from the start of the navigation, and a zoom from its key, to the end of the
frame that shows the result. After a zoom, the tables follow in a later frame.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.browser import open_page
from harness.chromium import find_chromium
from harness.page import Page

from ._big_profile import write_folded
from ._common import PROGRAM, Figure, Unavailable

STACKS = 100_000
ROUNDS = 5
READY = "document.body.dataset.status === 'ready'"
PROBE = """
window.times = [];
const afterFrame = (start) =>
  requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - start)));
addEventListener("keydown", (e) => e.key.startsWith("Arrow") || afterFrame(e.timeStamp), true);
new MutationObserver((_, observer) => {
  if (document.body.dataset.status !== "ready") return;
  observer.disconnect();
  afterFrame(0);
}).observe(document, { subtree: true, attributeFilter: ["data-status"] });
"""


def next_time_ms(page: Page) -> float:
    time_ms = page.wait_for("times.pop()")
    page.wait_for(READY)
    return time_ms


def zoom_ms(page: Page, levels: int) -> float:
    """Into the widest callee, `levels` down; with 0, out by one frame."""
    before = page.evaluate("location.hash")
    for _ in range(levels):
        page.press("ArrowDown")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    page.press("Enter" if levels else "Backspace")
    time_ms = next_time_ms(page)
    if page.evaluate("location.hash") == before:
        raise RuntimeError("the key did not zoom")
    return time_ms


def measure(folder: Path) -> Iterator[Figure]:
    if not find_chromium():
        raise Unavailable("chromium is not installed")
    html = folder / "big.html"
    folded = write_folded(folder / "big.folded", STACKS)
    subprocess.run([PROGRAM, "convert", "-q", folded, "--icicle", "--html", html], check=True)
    paints, zooms = [], []
    for _ in range(ROUNDS):
        with open_page(width=1920, height=1080) as page:
            page.call("Page.addScriptToEvaluateOnNewDocument", source=PROBE)
            page.open(html)
            paints.append(next_time_ms(page))
            zooms += [zoom_ms(page, levels) for levels in (1, 0, 5, 2)]
    yield Figure("viewer: first paint, with its tables", "ms", paints, must=1000)
    yield Figure("viewer: zoom", "ms", zooms, must=50)
