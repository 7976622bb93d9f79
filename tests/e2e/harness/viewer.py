"""Reads and works the viewer's page, as --html writes it or as `view` serves it."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlencode

import pytest

from .browser import BROWSERS, open_page
from .page import Page, Target
from .processes import Child
from .profiler import PROGRAM

# For layout, drawing, input and history, which browsers do differently.
each_browser = pytest.mark.parametrize("browser", BROWSERS)
# For the rest. Firefox runs these only under `make test-browsers`.
any_browser = pytest.mark.parametrize(
    "browser", BROWSERS if os.environ.get("CBPFPROF_ALL_BROWSERS") else ["chromium"]
)

ROW_HEIGHT = 18
SETTLED = "['ready', 'empty', 'failed'].includes(document.body.dataset.status)"


def perf_sample(comm: str, tid: int, ms: float, stack: str, event: str = "cpu-clock") -> str:
    """A record of `perf script` text. The stack is written root first, with semicolons."""
    frames = "".join(f"\t0 {name} (/bin/app)\n" for name in reversed(stack.split(";")))
    return f"{comm} {tid}/{tid} [000] {50 + ms / 1000:.6f}: 10000000 {event}:\n{frames}\n"


def resize(page: Page, width: int) -> None:
    """Returns once the page has been laid out for it."""
    page.resize(width, 800)
    page.wait_for(f"innerWidth === {width}")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


class Viewer:
    def __init__(self, page: Page) -> None:
        self.page = page

    def read(self, expression: str) -> Any:
        self.page.wait_for(SETTLED)
        return self.page.evaluate(expression)

    def text(self, selector: str) -> str:
        return self.texts(selector)[0]

    def texts(self, selector: str) -> list[str]:
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return [" ".join(t.split()) for t in self.read(f"{found}.map((e) => e.innerText)")]

    def click(self, target: Target) -> None:
        self.page.wait_for(SETTLED)
        self.page.click(target)

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.wait_for(SETTLED)
            self.page.press(key)

    def navigate(self, statement: str) -> None:
        self.read(f"new Promise((done) => {{ onhashchange = () => done(); {statement} }})")

    def state(self) -> dict[str, list[str]]:
        return parse_qs(self.read("location.hash")[1:])

    def column(self, selector: str) -> list[str]:
        return self.texts(f"#function-rows {selector}")

    def table(self) -> dict[str, tuple[str, str]]:
        """Each function's self and total amounts."""
        amounts = self.column(".amount")
        pairs = zip(amounts[::2], amounts[1::2], strict=True)
        return dict(zip(self.column(".name"), pairs, strict=True))

    def changes(self, column: int = 1) -> dict[str, str]:
        """Each function's change: 1 for Δ Self, 2 for Δ Total."""
        changes = self.column(f".change:nth-child({column})")
        return dict(zip(self.column(".name"), changes, strict=True))

    def choose(self, selector: str, text: str) -> None:
        """Picks the entry `text` of a list. A headless browser opens no list."""
        self.read(f"""{{
            const list = document.querySelector({json.dumps(selector)});
            if (!list.checkVisibility()) throw new Error("the list is hidden");
            [...list.options].find((o) => o.text === {json.dumps(text)}).selected = true;
            list.dispatchEvent(new Event("change"));
        }}""")

    def chosen(self, selector: str) -> str:
        return self.read(f"document.querySelector({json.dumps(selector)}).selectedOptions[0].text")

    def click_text(self, selector: str, text: str) -> None:
        """Clicks the first element whose text starts with `text`."""
        x, y = self.read(f"""{{
            const element = [...document.querySelectorAll({json.dumps(selector)})]
                .find((e) => e.textContent.startsWith({json.dumps(text)}));
            element.scrollIntoView({{block: "nearest"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        self.click((x, y))

    def place(self, share: float, depth: int) -> tuple[float, float]:
        box = self.read("document.querySelector('#flame-canvas').getBoundingClientRect().toJSON()")
        offset = (depth + 0.5) * ROW_HEIGHT
        is_icicle = self.read("document.querySelector('#toggle-icicle').ariaPressed") == "true"
        y = box["top"] + offset if is_icicle else box["bottom"] - offset
        return box["left"] + share * box["width"], y

    def tooltip(self, share: float, depth: int) -> str:
        self.page.hover(self.place(share, depth))
        return "".join(self.texts("#tooltip:not([hidden])"))

    def colour(self, share: float, depth: int) -> list[int]:
        x, y = self.place(share, depth)
        return self.read(f"""{{
            const canvas = document.querySelector("#flame-canvas");
            const box = canvas.getBoundingClientRect();
            [...canvas.getContext("2d").getImageData({x} - box.x, {y} - box.y, 1, 1).data];
        }}""")


@contextlib.contextmanager
def viewing(address: Path | str, browser: str, width: int = 1280, **state: Any) -> Iterator[Viewer]:
    """The page must raise no error, and ask for nothing outside its own address."""
    start = address.as_uri() if isinstance(address, Path) else address
    with open_page(f"{start}#{urlencode(state, doseq=True)}", browser, width) as page:
        yield Viewer(page)
        # Chromium logs each reply that is no success, though the page deals with it.
        assert [error for error in page.errors if "responded with a status" not in error] == []
        own = (start.partition("?")[0], "data:")
        assert [url for url in page.requests if not url.startswith(own)] == []


@contextlib.contextmanager
def serving(*arguments: object, **options: Any) -> Iterator[str]:
    """Runs `cbpfprof view`, and gives its address."""
    process = Child(PROGRAM, "view", *arguments, **options)
    try:
        yield process.read_line()
    finally:
        process.stop()
