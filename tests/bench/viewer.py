"""The viewer in headless Chromium, without a GPU, on 100,000 distinct stacks written with --html.

The first paint runs from the start of the navigation, and a zoom from its click, to the end of the
frame that shows the result.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.browser import Page, find_chromium, open_page

from ._common import PROGRAM, Figure, Unavailable
from .big_profile import write_folded

STACKS = 100_000
ROUNDS = 5
ROW_HEIGHT = 18
READY = "document.body.dataset.status === 'ready'"
PROBE = """
window.times = [];
const afterFrame = (start) =>
  requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - start)));
addEventListener("click", (event) => afterFrame(event.timeStamp), true);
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


def zoom_ms(page: Page, depth: int) -> float:
    box = page.evaluate("document.querySelector('#flame-canvas').getBoundingClientRect().toJSON()")
    before = page.evaluate("location.hash")
    page.click((box["x"] + box["width"] * 0.4, box["y"] + (depth + 0.5) * ROW_HEIGHT))
    time_ms = next_time_ms(page)
    if page.evaluate("location.hash") == before:
        raise RuntimeError("the click did not zoom")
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
            zooms += [zoom_ms(page, depth) for depth in (1, 5, 7)]
    yield Figure("viewer: first paint, with its tables", "ms", paints, must=1000)
    yield Figure("viewer: zoom", "ms", zooms, must=50)
