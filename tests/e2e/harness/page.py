"""One tab of a browser: what tests do with it, whichever browser it is."""

import json
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60

Point = tuple[float, float]
Target = str | Point  # a CSS selector, or a place in the viewport


class Page(ABC):
    """`errors` has its exceptions and console errors; `requests` the URLs asked for."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.requests: list[str] = []

    @abstractmethod
    def load(self, url: str) -> None: ...

    @abstractmethod
    def reload(self) -> None: ...

    @abstractmethod
    def evaluate(self, expression: str) -> Any:
        """The expression's value as JSON has it. A promise is awaited."""

    @abstractmethod
    def hover(self, target: Target) -> None: ...

    @abstractmethod
    def stroke(self, points: list[Point], *modifiers: str) -> None:
        """Presses the left button at the first point, and lets go of it at the last."""

    @abstractmethod
    def press(self, key: str, *modifiers: str) -> None:
        """press("Enter"), press("/") or press("f", "Control")."""

    @abstractmethod
    def resize(self, width: int, height: int) -> None: ...

    @abstractmethod
    def screenshot(self) -> bytes:
        """A PNG file."""

    @abstractmethod
    def close(self) -> None: ...

    def open(self, address: str | Path) -> None:
        self.load(address.resolve().as_uri() if isinstance(address, Path) else address)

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

    def click(self, target: Target) -> None:
        self.stroke([self.point(target)])

    def drag(self, start: Target, end: Target, *modifiers: str) -> None:
        a, b = self.point(start), self.point(end)
        self.stroke([a, ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2), b], *modifiers)

    def type(self, text: str) -> None:
        for character in text:
            self.press(character)
