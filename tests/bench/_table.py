"""The one table: a block of rows for each benchmark, and in it a column for each tool."""

import os
import platform

from ._common import OURS, Figure


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cell(figure: Figure | None) -> str:
    if not figure or not figure.values:
        return figure.note if figure else ""
    low, high = number(min(figure.values)), number(max(figure.values))
    return number(figure.median) + (f" ({low}..{high})" if figure.values[1:] else "")


def verdict(row: dict[str, Figure]) -> list[str]:
    """A row has limits in one of its columns at most."""
    for figure in row.values():
        if figure.must is None and figure.goal is None:
            continue
        word = "MISSED" if figure.missed else "ok"
        if figure.goal is not None:
            word = "goal met" if figure.meets(figure.goal) else word
        if figure.tool != OURS and len(row) > 1:
            word += f" ({figure.tool})"
        return [*("" if x is None else number(x) for x in (figure.must, figure.goal)), word]
    return ["", "", ""]


def rows_of(figures: list[Figure]) -> list[dict[str, Figure]]:
    rows: list[dict[str, Figure]] = []
    last_name = None
    for figure in figures:
        if figure.name != last_name or figure.tool in rows[-1]:
            rows.append({})
        rows[-1][figure.tool] = figure
        last_name = figure.name
    return rows


def tools_of(figures: list[Figure]) -> list[str]:
    return list(dict.fromkeys([OURS, *(figure.tool for figure in figures)]))


def print_table(results: dict[str, list[Figure]]) -> None:
    columns = max((len(tools_of(figures)) for figures in results.values()), default=1)
    lines: list[list[str]] = []
    for benchmark, figures in results.items():
        tools = tools_of(figures)
        tools += [""] * (columns - len(tools))
        lines += [[], [f"[{benchmark}]", "n", *tools, "must", "goal", ""]]
        for row in rows_of(figures):
            first = next(iter(row.values()))
            label = f"{first.name}, {first.unit}" if first.unit else first.name
            rounds = max(len(figure.values) for figure in row.values())
            cells = [label, str(rounds), *(cell(row.get(tool)) for tool in tools), *verdict(row)]
            lines.append(cells if rounds else [label])
    full = [cells for cells in lines if cells[1:]]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    print(f"\nLinux {platform.release()}, {platform.machine()}, {os.cpu_count()} CPUs.", end=" ")
    print("A cell is the median of n rounds (least..most).")
    for cells in lines:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
