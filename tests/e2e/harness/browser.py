"""Drives headless Chromium by the DevTools protocol, over a pair of pipes.

with open_page(path_or_url) as page:
    page.click("#search")
    page.wait_for("document.title === 'done'")
    assert page.errors == []
"""

import atexit
import base64
import contextlib
import functools
import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-extensions",
    "--remote-debugging-pipe",
]  # fmt: skip
MODIFIERS = {"Alt": 1, "Control": 2, "Meta": 4, "Shift": 8}
KEY_CODES = {
    "Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "PageUp": 33, "PageDown": 34, "End": 35,
    "Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40, "Delete": 46,
}  # fmt: skip

Point = tuple[float, float]
Target = str | Point  # a CSS selector, or a place in the viewport


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("google-chrome")


class Browser:
    def __init__(self, program: str) -> None:
        self.folder = tempfile.mkdtemp(prefix="chromium-")
        flags = [*FLAGS, f"--user-data-dir={self.folder}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads descriptor 3 and writes descriptor 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.pages: dict[str, Page] = {}
        self.unread = bytearray()
        self.last_id = 0

    def receive(self) -> dict[str, Any]:
        while (end := self.unread.find(0)) < 0:
            if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
                raise TimeoutError("Chromium does not answer")
            if not (data := os.read(self.process.stdout.fileno(), 1 << 20)):
                raise EOFError("Chromium has ended")
            self.unread += data
        message = json.loads(self.unread[:end])
        del self.unread[: end + 1]
        if "method" in message and (page := self.pages.get(message.get("sessionId"))):
            page.note(message["method"], message["params"])
        return message

    def call(self, method: str, session: str | None = None, **params: Any) -> dict[str, Any]:
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params}
        if session:
            request["sessionId"] = session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.last_id:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def close(self) -> None:
        self.process.stdin.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Page:
    """One tab. `errors` has its exceptions and console errors; `requests` the URLs asked for."""

    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        self.errors: list[str] = []
        self.requests: list[str] = []
        self.is_loaded = False
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        browser.pages[self.session] = self
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        return self.browser.call(method, self.session, **params)

    def note(self, event: str, params: dict[str, Any]) -> None:
        if event == "Page.loadEventFired":
            self.is_loaded = True
        elif event == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])
        elif event == "Runtime.exceptionThrown":
            self.errors.append(describe_exception(params["exceptionDetails"]))
        elif event == "Runtime.consoleAPICalled" and params["type"] in ("error", "assert"):
            self.errors.append(str([a.get("value", a.get("description")) for a in params["args"]]))
        elif event == "Log.entryAdded" and params["entry"]["level"] == "error":
            self.errors.append(f"{params['entry']['text']} {params['entry'].get('url', '')}")

    def open(self, address: str | Path) -> None:
        url = address.resolve().as_uri() if isinstance(address, Path) else address
        self.is_loaded = False
        result = self.call("Page.navigate", url=url)
        if "errorText" in result:
            raise RuntimeError(f"{url}: {result['errorText']}")
        # A change of the fragment alone has no loader.
        while "loaderId" in result and not self.is_loaded:
            self.browser.receive()

    def reload(self) -> None:
        self.is_loaded = False
        self.call("Page.reload")
        while not self.is_loaded:
            self.browser.receive()

    def evaluate(self, expression: str) -> Any:
        """The expression's value as JSON has it. A promise is awaited."""
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {describe_exception(reply['exceptionDetails'])}")
        return reply["result"].get("value")

    def wait_for(self, expression: str, seconds: float = 20) -> Any:
        """The first value of the expression that JavaScript takes for true."""
        deadline = time.monotonic() + seconds
        while (value := self.evaluate(f"({expression}) || null")) is None:
            assert time.monotonic() < deadline, f"never true: {expression}; errors: {self.errors}"
            time.sleep(0.02)
        return value

    def text(self, selector: str) -> str:
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).textContent")

    def point(self, target: Target) -> Point:
        """The middle of an element, which is scrolled into view."""
        if not isinstance(target, str):
            return target
        x, y = self.evaluate(f"""{{
            const element = document.querySelector({json.dumps(target)});
            element.scrollIntoView({{block: "nearest", inline: "nearest"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        return x, y

    def mouse(self, kind: str, point: Point, **params: Any) -> None:
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **params)

    def hover(self, target: Target) -> None:
        self.mouse("mouseMoved", self.point(target))

    def click(self, target: Target, count: int = 1, button: str = "left") -> None:
        point = self.point(target)
        self.mouse("mouseMoved", point)
        for nth in range(1, count + 1):
            self.mouse("mousePressed", point, button=button, clickCount=nth)
            self.mouse("mouseReleased", point, button=button, clickCount=nth)

    def drag(self, start: Target, end: Target) -> None:
        a, b = self.point(start), self.point(end)
        self.mouse("mouseMoved", a)
        self.mouse("mousePressed", a, button="left", buttons=1, clickCount=1)
        for point in (((a[0] + b[0]) / 2, (a[1] + b[1]) / 2), b):
            self.mouse("mouseMoved", point, button="left", buttons=1)
        self.mouse("mouseReleased", b, button="left", clickCount=1)

    def press(self, key: str, *modifiers: str) -> None:
        """press("Enter"), press("/") or press("f", "Control")."""
        code = KEY_CODES.get(key, ord(key[0].upper()) if key.isalnum() else 0)
        event = {"key": key, "windowsVirtualKeyCode": code}
        event["modifiers"] = sum(MODIFIERS[name] for name in modifiers)
        text = "\r" if key == "Enter" else key
        is_typed = len(text) == 1 and set(modifiers) <= {"Shift"}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text if is_typed else "", **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text: str) -> None:
        for character in text:
            self.press(character)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def set_color_scheme(self, scheme: str) -> None:
        """`scheme` is light or dark."""
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def screenshot(self, path: str | Path | None = None) -> bytes:
        picture = base64.b64decode(self.call("Page.captureScreenshot")["data"])
        if path:
            Path(path).write_bytes(picture)
        return picture

    def close(self) -> None:
        self.browser.call("Target.closeTarget", targetId=self.target)
        del self.browser.pages[self.session]


def describe_exception(details: dict[str, Any]) -> str:
    return details.get("exception", {}).get("description", details["text"])


@functools.cache
def shared_browser() -> Browser:
    """One browser for the whole run, since starting it is the slow part."""
    if not (program := find_chromium()):
        import pytest  # here, since benchmarks run without it

        pytest.skip("chromium is not installed")
    browser = Browser(program)
    atexit.register(browser.close)
    return browser


@contextlib.contextmanager
def open_page(
    address: str | Path | None = None, width: int = 1280, height: int = 800, scheme: str = "light"
) -> Iterator[Page]:
    page = Page(shared_browser())
    try:
        page.resize(width, height)
        page.set_color_scheme(scheme)
        if address:
            page.open(address)
        yield page
    finally:
        page.close()
