"""Drives headless Chromium by the DevTools protocol, over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from typing import Any

from .page import TIMEOUT_SECONDS, Page, Point, Target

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


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("google-chrome")


class Chromium:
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
        self.pages: dict[str, ChromiumPage] = {}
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

    def new_page(self) -> "ChromiumPage":
        return ChromiumPage(self)

    def close(self) -> None:
        self.process.stdin.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class ChromiumPage(Page):
    def __init__(self, browser: Chromium) -> None:
        super().__init__()
        self.browser = browser
        self.is_loaded = False
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        browser.pages[self.session] = self
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.set_color_scheme("light")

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

    def load(self, url: str) -> None:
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
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {describe_exception(reply['exceptionDetails'])}")
        return reply["result"].get("value")

    def mouse(self, kind: str, point: Point, **params: Any) -> None:
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **params)

    def hover(self, target: Target) -> None:
        self.mouse("mouseMoved", self.point(target))

    def stroke(self, points: list[Point], *modifiers: str) -> None:
        held = {"button": "left", "modifiers": sum(MODIFIERS[name] for name in modifiers)}
        self.mouse("mouseMoved", points[0])
        self.mouse("mousePressed", points[0], buttons=1, clickCount=1, **held)
        for point in points[1:]:
            self.mouse("mouseMoved", point, buttons=1, **held)
        self.mouse("mouseReleased", points[-1], clickCount=1, **held)

    def press(self, key: str, *modifiers: str) -> None:
        code = KEY_CODES.get(key, ord(key[0].upper()) if key.isalnum() else 0)
        event = {"key": key, "windowsVirtualKeyCode": code}
        event["modifiers"] = sum(MODIFIERS[name] for name in modifiers)
        text = "\r" if key == "Enter" else key
        is_typed = len(text) == 1 and set(modifiers) <= {"Shift"}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text if is_typed else "", **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def set_color_scheme(self, scheme: str) -> None:
        """`scheme` is light or dark."""
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self) -> None:
        self.browser.call("Target.closeTarget", targetId=self.target)
        del self.browser.pages[self.session]


def describe_exception(details: dict[str, Any]) -> str:
    return details.get("exception", {}).get("description", details["text"])
