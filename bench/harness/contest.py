"""Times one row. rt and its rivals take turns, so that a machine's drift affects all alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from harness.programs import Case, NativeProgram, Program
from harness.rows import Row
from harness.table import Result

# A rival leaves the contest when even its best sample is too slow for drift to explain.
_ROUNDS_FOR_ALL = 2
_HOPELESS_FACTOR = 2.0


@dataclass(frozen=True)
class Peer:
    name: str
    language: str
    threads: int
    program: Program

    def label(self, case: Case) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.name} {case.mode}, {self.language}, {threads}"


@dataclass
class _Contestant:
    program: Program
    case: Case
    samples: list[float] = field(default_factory=list)

    def take_turn(self) -> None:
        self.samples.append(self.program.sample(self.case))


def _still_in_reach(rivals: Sequence[_Contestant]) -> list[_Contestant]:
    best = min((median(rival.samples) for rival in rivals), default=0.0)
    return [rival for rival in rivals if min(rival.samples) <= _HOPELESS_FACTOR * best]


def time_row(row: Row, rt: Program, peers: Sequence[Peer], rounds: int) -> Result:
    """The median of each contestant's samples, of which it takes one a round."""
    ours = _Contestant(rt, row.case)
    rivals = {
        peer.label(case): _Contestant(peer.program, case)
        for peer in peers
        for case in peer.program.cases
        if row.admits(case)
    }
    remaining = list(rivals.values())
    for finished_rounds in range(rounds):
        if finished_rounds >= _ROUNDS_FOR_ALL:
            remaining = _still_in_reach(remaining)
        for contestant in (ours, *remaining):
            contestant.take_turn()
    medians = {label: median(rival.samples) for label, rival in rivals.items()}
    return Result(row.name, "µs", median(ours.samples), medians)


def weigh_row(row: Row, rt: NativeProgram, peers: Sequence[Peer]) -> Result:
    """The peak memory of each C++ program, which runs this row alone."""
    peaks = {
        peer.label(case): peer.program.measure(case, "peak_mebibytes")
        for peer in peers
        for case in peer.program.cases
        if row.admits(case) and isinstance(peer.program, NativeProgram)
    }
    return Result(row.name, "MiB", rt.measure(row.case, "peak_mebibytes"), peaks)
