"""Drives headless Firefox by WebDriver BiDi, over a WebSocket on loopback."""

import base64
import json
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from .page import TIMEOUT_SECONDS, Page, Point, Target

PREFERENCES = {
    # With no names and no proxy, it reaches only the addresses that a test gives it.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "layout.css.prefers-color-scheme.content-override": 1,  # light
    "general.smoothScroll": False,
    # Tabs share a process, since starting one takes longer than most tests.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.keepProcessesAlive.web": 1,
    "dom.ipc.keepProcessesAlive.file": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}
# WebDriver's code points for the keys that type nothing.
KEYS = {
    "Backspace": "\ue003", "Tab": "\ue004", "Enter": "\ue006", "Shift": "\ue008",
    "Control": "\ue009", "Alt": "\ue00a", "Escape": "\ue00c", "PageUp": "\ue00e",
    "PageDown": "\ue00f", "End": "\ue010", "Home": "\ue011", "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015", "Delete": "\ue017",
    "Meta": "\ue03d",
}  # fmt: skip


def find_firefox() -> str | None:
    return shutil.which("firefox-esr") or shutil.which("firefox")


class WebSocket:
    """The client's side of RFC 6455, for text messages alone."""

    FINAL, MASKED, TEXT, CLOSE = 0x80, 0x80, 1, 8
    MASK = b"mask"  # a random one guards proxies, and there is none

    def __init__(self, port: int, path: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        key = base64.b64encode(os.urandom(16)).decode()
        self.socket.sendall(
            f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nUpgrade: websocket\r\n"
            f"Connection: Upgrade\r\nSec-WebSocket-Key: {key}\r\n"
            "Sec-WebSocket-Version: 13\r\n\r\n".encode()
        )
        if b" 101 " not in (status := self.stream.readline()):
            raise RuntimeError(f"Firefox refuses the WebSocket: {status!r}")
        while self.stream.readline().strip():
            pass

    def send(self, text: str) -> None:
        data = text.encode()
        if len(data) < 126:
            length = bytes([self.MASKED | len(data)])
        elif len(data) < 1 << 16:
            length = struct.pack(">BH", self.MASKED | 126, len(data))
        else:
            length = struct.pack(">BQ", self.MASKED | 127, len(data))
        masked = bytes(byte ^ self.MASK[i % 4] for i, byte in enumerate(data))
        self.socket.sendall(bytes([self.FINAL | self.TEXT]) + length + self.MASK + masked)

    def receive(self) -> str:
        message = b""
        while True:
            head = self.stream.read(2)
            if len(head) < 2 or head[0] & 15 == self.CLOSE:
                raise EOFError("Firefox has ended")
            length = head[1]
            if length >= 126:
                length = int.from_bytes(self.stream.read(2 if length == 126 else 8), "big")
            message += self.stream.read(length)
            if head[0] & self.FINAL:
                return message.decode()

    def close(self) -> None:
        self.stream.close()
        self.socket.close()


class Firefox:
    def __init__(self, program: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="firefox-"))
        (self.folder / "user.js").write_text(
            "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in PREFERENCES.items())
        )
        flags = ["--headless", "--no-remote", "--remote-debugging-port", "0"]
        self.process = subprocess.Popen(
            [program, *flags, "--profile", self.folder, "about:blank"],
            env=os.environ | {"HOME": str(self.folder), "MOZ_CRASHREPORTER_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.pages: dict[str, FirefoxPage] = {}
        self.last_id = 0
        try:
            self.connection = WebSocket(self.wait_for_port(), "/session")
            self.call("session.new", capabilities={})
            self.call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        except BaseException:
            self.end()
            raise

    def wait_for_port(self) -> int:
        deadline = time.monotonic() + 2 * TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return json.loads((self.folder / "WebDriverBiDiServer.json").read_text())["ws_port"]
            except (FileNotFoundError, json.JSONDecodeError):
                time.sleep(0.05)
        raise RuntimeError("Firefox does not listen")

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        self.last_id += 1
        self.connection.send(json.dumps({"id": self.last_id, "method": method, "params": params}))
        while (reply := json.loads(self.connection.receive())).get("id") != self.last_id:
            event = reply.get("params", {})
            if page := self.pages.get(event.get("source", event).get("context")):
                page.note(reply["method"], event)
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['error']}: {reply['message']}")
        return reply["result"]

    def new_page(self) -> "FirefoxPage":
        return FirefoxPage(self)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        self.connection.close()
        self.end()


class FirefoxPage(Page):
    def __init__(self, browser: Firefox) -> None:
        super().__init__()
        self.browser = browser
        self.context = browser.call("browsingContext.create", type="tab")["context"]
        browser.pages[self.context] = self

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        return self.browser.call(method, context=self.context, **params)

    def note(self, event: str, params: dict[str, Any]) -> None:
        if event == "network.beforeRequestSent":
            self.requests.append(params["request"]["url"])
        elif params["level"] == "error":
            self.errors.append(params["text"])

    def load(self, url: str) -> None:
        self.call("browsingContext.navigate", url=url, wait="complete")

    def reload(self) -> None:
        self.call("browsingContext.reload", wait="complete")

    def evaluate(self, expression: str) -> Any:
        target = {"context": self.context}
        reply = self.browser.call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        if reply["type"] == "exception":
            raise RuntimeError(f"{expression}: {reply['exceptionDetails']['text']}")
        return plain_value(reply["result"])

    def perform(self, kind: str, actions: list[dict[str, Any]]) -> None:
        self.call("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def hover(self, target: Target) -> None:
        self.perform("pointer", [move_to(self.point(target))])

    def stroke(self, points: list[Point], *modifiers: str) -> None:
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        if modifiers:
            self.perform("key", key_actions("keyDown", modifiers))
        self.perform("pointer", [move_to(points[0]), down, *map(move_to, points[1:]), up])
        # It also keeps the next click from counting as a double one.
        self.call("input.releaseActions")

    def press(self, key: str, *modifiers: str) -> None:
        keys = (*modifiers, key)
        self.perform("key", key_actions("keyDown", keys) + key_actions("keyUp", keys[::-1]))

    def resize(self, width: int, height: int) -> None:
        self.call("browsingContext.setViewport", viewport={"width": width, "height": height})

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("browsingContext.captureScreenshot")["data"])

    def close(self) -> None:
        self.call("browsingContext.close")
        del self.browser.pages[self.context]


def move_to(point: Point) -> dict[str, Any]:
    return {"type": "pointerMove", "x": point[0], "y": point[1], "duration": 0}


def key_actions(kind: str, keys: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{"type": kind, "value": KEYS.get(key, key)} for key in keys]


def plain_value(remote: dict[str, Any]) -> Any:
    """From the protocol's form, which gives each value with its type."""
    if remote["type"] == "array":
        return [plain_value(item) for item in remote["value"]]
    if remote["type"] == "object":
        return {key: plain_value(item) for key, item in remote.get("value", [])}
    return remote.get("value")
