"""Times a data-parallel training step on two ranks, beside PyTorch's DistributedDataParallel."""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness.commands import BenchError, Command, announce, run
from harness.installation import peers_python
from harness.table import Result, format_result, header


@dataclass(frozen=True)
class Workload:
    batch: int
    width: int
    steps: int


WORKLOADS = {"small": Workload(64, 256, 500), "large": Workload(256, 2048, 24)}
TRANSPORTS = {"shared memory": "vader", "TCP": "tcp"}
# A mode of torch_data_parallel.py, and what mpirun binds a rank to. Gloo has threads of its own.
PEERS = [("eager", "core"), ("eager", "none"), ("compile", "core")]


def microseconds(program: Command, work: Workload, binding: str, transport: str = "vader") -> float:
    mpirun = (
        f"mpirun -n 2 --allow-run-as-root --bind-to {binding} --mca plm isolated --mca pml ob1 "
        f"--mca btl self,{transport} --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    )
    sizes = map(str, (work.batch, work.width, work.steps))
    return float(run([*mpirun.split(), *program, *sizes]).splitlines()[-1])


def compare(name: str, rt: Path, python: Path, rounds: int) -> list[Result]:
    """The contestants take turns, and each figure is the median of the rounds."""
    work = WORKLOADS[name]
    own: dict[str, list[float]] = defaultdict(list)
    peers: dict[str, list[float]] = defaultdict(list)
    for index in range(rounds):
        announce(f"{name}: round {index + 1} of {rounds}")
        for label, transport in TRANSPORTS.items():
            own[label].append(microseconds([rt], work, "core", transport))
        for mode, binding in PEERS:
            with TemporaryDirectory() as folder:
                program: Command = [
                    python,
                    "-m",
                    "peers.torch_data_parallel",
                    mode,
                    Path(folder, "store"),
                ]
                label = f"PyTorch {mode}, bound to {binding}"
                peers[label].append(microseconds(program, work, binding))
    medians = {label: median(times) for label, times in peers.items()}
    return [Result(f"{name}, {label}", "µs", median(own[label]), medians) for label in own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rt", type=Path, required=True, help="rt_data_parallel_bench")
    parser.add_argument("--python", type=Path, help="one that has PyTorch, to install nothing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=WORKLOADS)
    options = parser.parse_args()
    python = options.python.absolute() if options.python else peers_python()
    print(header(), flush=True)
    for name in [options.only] if options.only else WORKLOADS:
        for result in compare(name, options.rt.resolve(), python, options.rounds):
            print(format_result(result, every_peer=True), flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
