"""Reads the manual's Markdown: its fenced blocks, their commands, its links and its headings."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

from .workloads import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCED = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_SHELLS = ("", "sh", "bash", "shell", "console")


@dataclass(frozen=True)
class Block:
    place: str  # docs/top.md:6
    language: str
    text: str

    @property
    def commands(self) -> list[str]:
        """Without comments. Where some lines start with `$ `, the others are their output."""
        if self.language not in _SHELLS:
            return []
        lines = self.text.replace("\\\n", " ").splitlines()
        lines = [line[2:] for line in lines if line.startswith("$ ")] or lines
        lines = [re.sub(r"(^|\s)#(\s.*|$)", "", line).strip() for line in lines]
        return [line for line in lines if line]


def blocks(page: Path) -> list[Block]:
    text = page.read_text()
    name = page.relative_to(ROOT) if page.is_relative_to(ROOT) else page.name
    found = []
    for match in _FENCED.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        found.append(Block(f"{name}:{line}", match[1], textwrap.dedent(match[2])))
    return found


def simple_commands(command: str) -> list[list[str]]:
    """The words of each part of a pipeline or a list, without sudo and variables before them."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    parts: list[list[str]] = [[]]
    for word in lexer:
        if word in ("|", "||", "&", "&&", ";", "(", "<(", ")"):
            parts.append([])
        elif parts[-1] or not re.match(r"sudo$|--preserve-env|\w+=", word):
            parts[-1].append(word)
    return [part for part in parts if part]


def links(page: Path) -> list[str]:
    """The relative ones."""
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", link)]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
