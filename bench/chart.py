"""Draws the first table of a Markdown page as bars: chart.py docs/performance.md > chart.svg"""

import re
import sys
from html import escape
from itertools import dropwhile, takewhile
from math import log2
from pathlib import Path

_ROW_HEIGHT = 22
_PARITY = 230  # Where a ratio of 1 is.
_DOUBLING = 58


def _ratios(page: str) -> list[tuple[str, float]]:
    """The first cell of each row, and the number that its last one starts with."""
    lines = dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    rows = [line.strip("| ").split("|") for line in takewhile(bool, lines)][2:]
    return [(row[0].strip(" `"), float(re.split("[^0-9.]", row[-1].strip())[0])) for row in rows]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _bar(y: int, name: str, ratio: float) -> str:
    start, end = sorted((_PARITY, _PARITY + _DOUBLING * log2(ratio)))
    colour = "#2b7bba" if ratio >= 1 else "#c9573b"
    return (
        f'<rect x="{start:.0f}" y="{y}" width="{end - start + 1:.0f}" height="15" fill="{colour}"/>'
        + _text(_PARITY - 30, y + 12, name, "end")
        + _text(end + 6, y + 12, f"{ratio:g}\N{MULTIPLICATION SIGN}")
    )


def _chart(ratios: list[tuple[str, float]]) -> str:
    height = _ROW_HEIGHT * (len(ratios) + 2)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}"'
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            _text(_PARITY, 18, "The best peer's time over rt's, on a logarithmic scale"),
            *(_bar(_ROW_HEIGHT * row + 30, *each) for row, each in enumerate(ratios)),
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(_chart(_ratios(Path(sys.argv[1]).read_text())))
