"""Running commands, and making files only when their inputs have changed."""

import hashlib
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

Command: TypeAlias = Sequence[str | Path]

BENCH = Path(__file__).resolve().parent.parent
PEERS_HOME = BENCH.parent / "build" / "peers"
"""The peers' virtual environment, which also holds everything built from them."""


class BenchError(Exception):
    """A failure whose message is all that the user needs."""


def announce(message: str) -> None:
    """Reports progress, apart from the table on standard output."""
    print(message, file=sys.stderr, flush=True)


def command_line(command: Command) -> str:
    return shlex.join(map(str, command))


def run(command: Command, variables: Mapping[str, str] | None = None) -> str:
    """Runs the command in bench/ with further environment variables, and returns its output."""
    environment = {**os.environ, **(variables or {})}
    try:
        done = subprocess.run(command, cwd=BENCH, env=environment, capture_output=True, text=True)
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise BenchError(
            f"{command_line(command)} ended with status {done.returncode}\n"
            f"{done.stdout}{done.stderr}"
        )
    return done.stdout


def make_if_stale(target: Path, inputs: Iterable[str | Path], make: Callable[[], object]) -> None:
    """Calls `make` unless it last made `target` from the same strings and file contents."""
    contents = [item.read_bytes() if isinstance(item, Path) else item.encode() for item in inputs]
    digest = hashlib.sha256(b"\0".join(contents)).hexdigest()
    stamp = PEERS_HOME / "stamps" / target.name
    if target.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    stamp.unlink(missing_ok=True)
    make()
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(digest)
