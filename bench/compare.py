"""Times rt beside its peers in one run, and prints a table. A ratio above 1 favours rt."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from harness import installation, table
from harness.commands import BenchError, announce
from harness.contest import time_row, weigh_row
from harness.footprint import measure_footprint
from harness.lineup import PEERS, Lineup
from harness.programs import NativeProgram
from harness.rows import HEADLINE_ROWS, MEMORY_ROWS, SWEEP_ROWS, Row
from harness.toolchain import Toolchain

_FOOTPRINT = "footprint"
_GROUPS = {"headline": HEADLINE_ROWS, "sweep": SWEEP_ROWS, "memory": MEMORY_ROWS}
_SELECTIONS = {row.name: [row] for rows in _GROUPS.values() for row in rows} | _GROUPS


def _parse_arguments() -> argparse.Namespace:
    workloads = [*_SELECTIONS, _FOOTPRINT]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=[*_GROUPS, _FOOTPRINT],
        metavar="WORKLOAD",
        help=f"rows or groups of rows (default: all): {', '.join(workloads)}",
    )
    parser.add_argument("--rt", type=Path, required=True, help="the rt_bench executable")
    parser.add_argument(
        "--peers",
        type=lambda text: text.split(","),
        default=list(PEERS),
        help=f"the peers of the timed rows (default: {','.join(PEERS)})",
    )
    parser.add_argument("--rounds", type=int, default=5, help="samples for a median (default: 5)")
    parser.add_argument("--every-peer", action="store_true", help="show the slower peers too")
    arguments = parser.parse_args()

    for kind, given, known in (
        ("workload", arguments.workloads, workloads),
        ("peer", arguments.peers, list(PEERS)),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def _selected_rows(names: Sequence[str]) -> list[Row]:
    return list(dict.fromkeys(row for name in names for row in _SELECTIONS.get(name, [])))


def _results(arguments: argparse.Namespace) -> Iterator[table.Result]:
    rt_bench = arguments.rt.resolve()
    toolchain = Toolchain.beside(rt_bench)
    if rows := _selected_rows(arguments.workloads):
        rt = NativeProgram([rt_bench, installation.onnx_models()])
        with ExitStack() as cleanup:
            lineup = Lineup(toolchain, cleanup)
            peers = [peer for name in arguments.peers for peer in PEERS[name](lineup)]
            for row in rows:
                if row.case.mode == "onnx" and row.case not in rt.cases:
                    announce(f"Leaving out {row.name}: ./dev models fetches its model")
                elif row.weighs_memory:
                    yield weigh_row(row, rt, peers)
                else:
                    yield time_row(row, rt, peers, arguments.rounds)
    if _FOOTPRINT in arguments.workloads:
        yield from measure_footprint(toolchain, arguments.rounds)


def main() -> None:
    arguments = _parse_arguments()
    results: dict[str, table.Result] = {}
    try:
        for result in _results(arguments):
            if not results:  # Only now, so that it follows the messages of the installation.
                print(table.header())
            print(table.format_result(result, arguments.every_peer), flush=True)
            results[result.name] = result
    except BenchError as error:
        sys.exit(f"bench: {error}")
    if all(row.name in results and results[row.name].peers for row in SWEEP_ROWS):
        print(table.format_mean("sweep", [results[row.name] for row in SWEEP_ROWS]))


if __name__ == "__main__":
    main()
