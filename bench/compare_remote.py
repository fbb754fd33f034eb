"""Times remote devices on loopback beside TensorFlow's. A ratio above 1 favours rt."""

import argparse
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import installation, table
from harness.commands import BenchError, Command
from harness.contest import Peer, time_row
from harness.programs import NativeProgram, start_worker
from harness.rows import Row

_ROUNDS = 7
# TensorFlow's servers take no token and listen on every interface, so they get only a loopback.
_PRIVATE_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@contextmanager
def _rt_worker(program: Path, token: str) -> Iterator[str]:
    """Gives its address."""
    with subprocess.Popen(
        [program, "--listen", "127.0.0.1:0"],
        env={**os.environ, "RT_WORKER_TOKEN": token, "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().removeprefix("listening on ").strip()
        finally:
            process.terminate()


def _compare(build: Path) -> None:
    token = secrets.token_hex(16)
    command: Command = [
        *_PRIVATE_NETWORK,
        installation.peers_python(),
        "-m",
        "peers.tensorflow_remote",
    ]
    with (
        _rt_worker(build / "tools/rt-worker", token) as address,
        start_worker(command, {"CUDA_VISIBLE_DEVICES": ""}) as tensorflow,
    ):
        rt = NativeProgram([build / "bench/rt_remote_bench", address, token])
        peer = Peer("tensorflow", "Python", len(os.sched_getaffinity(0)), tensorflow)
        print(table.header())
        for case in rt.cases:
            result = time_row(Row(case.workload, case), rt, [peer], _ROUNDS)
            print(table.format_result(result, every_peer=True), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    try:
        _compare(parser.parse_args().build.resolve())
    except BenchError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
