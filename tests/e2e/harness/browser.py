"""Opens pages in headless Chromium or Firefox.

with open_page(path_or_url, "firefox") as page:
    page.click("#search")
    page.wait_for("document.title === 'done'")
    assert page.errors == []
"""

import atexit
import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from .chromium import Chromium, find_chromium
from .firefox import Firefox, find_firefox
from .page import Page

BROWSERS = {"chromium": (find_chromium, Chromium), "firefox": (find_firefox, Firefox)}


@functools.cache
def shared_browser(name: str) -> Chromium | Firefox:
    """One browser of a kind for the whole run, since starting it is the slow part."""
    find, start = BROWSERS[name]
    if not (program := find()):
        import pytest  # here, since benchmarks run without it

        pytest.skip(f"{name} is not installed")
    browser = start(program)
    atexit.register(browser.close)
    return browser


@contextlib.contextmanager
def open_page(
    address: str | Path | None = None,
    browser: str = "chromium",
    width: int = 1280,
    height: int = 800,
) -> Iterator[Page]:
    page = shared_browser(browser).new_page()
    try:
        page.resize(width, height)
        if address:
            page.open(address)
        yield page
    finally:
        page.close()
