"""Times rt on a GPU beside the PyTorch and JAX of this Python. It installs nothing."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import table
from harness.commands import BenchError, announce
from harness.contest import Peer, time_row
from harness.programs import NativeProgram, start_worker
from harness.rows import GPU_HEADLINE_ROWS, GPU_SWEEP_ROWS, Row

_GROUPS = {"headline": GPU_HEADLINE_ROWS, "sweep": GPU_SWEEP_ROWS}
_SELECTIONS = {row.name: [row] for rows in _GROUPS.values() for row in rows} | _GROUPS
_THREADS = len(os.sched_getaffinity(0))
_WORKERS = {"torch": ["peers.torch_gpu_worker"], "jax": ["peers.jax_worker", str(_THREADS)]}
_WORKER_VARIABLES = {
    "JAX_PLATFORMS": "cuda",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # No TF32.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=["headline"],
        metavar="WORKLOAD",
        help=f"rows or groups of rows (default: headline): {', '.join(_SELECTIONS)}",
    )
    parser.add_argument("--rt", type=Path, required=True, help="the rt_gpu_bench executable")
    parser.add_argument("--peers", nargs="*", choices=list(_WORKERS), default=list(_WORKERS))
    parser.add_argument("--rounds", type=int, default=3, help="samples for a median (default: 3)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in _SELECTIONS]:
        parser.error(f"unknown workload {unknown[0]!r}; choose from {', '.join(_SELECTIONS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def _rt(program: Path, folder: str, store: str) -> NativeProgram:
    """`folder` has no models, and kernels are kept under `store`."""
    variables = [f"XDG_CACHE_HOME={store}", "CUDA_CACHE_DISABLE=1"]
    return NativeProgram(["env", *variables, program.resolve(), folder])


def _print_row(row: Row, rt: NativeProgram, peers: Sequence[Peer], rounds: int) -> bool:
    """A row that fails does not keep the others from their turn on the GPU."""
    try:
        print(table.format_result(time_row(row, rt, peers, rounds), every_peer=True), flush=True)
    except (BenchError, OSError) as error:
        announce(f"{row.name} failed: {error}")
        return False
    return True


def _start_peers(names: Sequence[str], cleanup: ExitStack) -> list[Peer]:
    workers = [start_worker([sys.executable, "-m", *_WORKERS[n]], _WORKER_VARIABLES) for n in names]
    return [
        Peer(name, "Python", _THREADS, cleanup.enter_context(worker))
        for name, worker in zip(names, workers, strict=True)
    ]


def _compare(arguments: argparse.Namespace, folder: str, cleanup: ExitStack) -> bool:
    stored = _rt(arguments.rt, folder, folder)
    contests = []
    for row in dict.fromkeys(row for name in arguments.workloads for row in _SELECTIONS[name]):
        if row.name.endswith("_first_call"):
            stored.sample(row.case)
            contests.append(
                (replace(row, name="first_call"), _rt(arguments.rt, folder, "/dev/null"))
            )
            contests.append((replace(row, name="first_call_stored"), stored))
        else:
            contests.append((row, stored))

    peers = _start_peers(arguments.peers, cleanup)
    print(table.header())
    all_ran = True
    for row, rt in contests:
        if not _print_row(row, rt, peers, arguments.rounds):
            all_ran = False
            cleanup.close()  # A peer may have ended.
            peers = _start_peers(arguments.peers, cleanup)
    return all_ran


def main() -> None:
    arguments = _parse_arguments()
    try:
        with TemporaryDirectory() as folder, ExitStack() as cleanup:
            sys.exit(0 if _compare(arguments, folder, cleanup) else 1)
    except BenchError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
