"""Formats results as a Markdown table, a row at a time so that a long run shows its progress."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10
from statistics import geometric_mean


@dataclass(frozen=True)
class Result:
    """rt's figure and each peer's, in one unit. Smaller is better."""

    name: str
    unit: str
    rt: float
    peers: Mapping[str, float]


def _line(name: str, rt: str, peer: str, figure: str, ratio: str) -> str:
    return f"| {name:<22} | {rt:>12} | {peer:<38} | {figure:>12} | {ratio:>9} |"


def _number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    return f"{value:,.{max(0, 2 - floor(log10(value)))}f}"


def header() -> str:
    titles = _line("workload", "rt", "best peer", "peer", "peer / rt")
    return titles + "\n" + "".join("|" if character == "|" else "-" for character in titles)


def format_result(result: Result, every_peer: bool) -> str:
    """One line with the best peer; with `every_peer`, the others follow from fast to slow."""
    ranking = sorted(result.peers.items(), key=lambda entry: entry[1])
    peer_cells = [
        (label, f"{_number(figure)} {result.unit}", f"{_number(figure / result.rt)}x")
        for label, figure in ranking
    ]
    best, *others = peer_cells or [("none of those selected", "", "")]
    lines = [_line(result.name, f"{_number(result.rt)} {result.unit}", *best)]
    if every_peer:
        lines += [_line("", "", *cells) for cells in others]
    return "\n".join(lines)


def format_mean(group: str, results: Sequence[Result]) -> str:
    mean = geometric_mean(min(result.peers.values()) / result.rt for result in results)
    return _line(group, "", "geometric mean", "", f"{_number(mean)}x")
