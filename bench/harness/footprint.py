"""What a program that adds two tensors costs to compile, ship and start, beside libtorch."""

import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness import installation
from harness.commands import BENCH, PEERS_HOME, run
from harness.table import Result
from harness.toolchain import Library, Toolchain

_SOURCES = BENCH / "footprint"
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


class _Launch(NamedTuple):
    milliseconds: float
    peak_mebibytes: float


def _compile_seconds(toolchain: Toolchain, library: Library, output: Path) -> float:
    """Compiles the source that `output` is named after."""
    start = time.perf_counter()
    toolchain.compile(_SOURCES / f"{output.stem}.cpp", library, output)
    return time.perf_counter() - start


def _shipped_megabytes(program: Path) -> float:
    """The stripped size of the program and of the libraries that a bare system lacks."""
    needed = map(Path, re.findall(r"=> (/.*) \(0x", run(["ldd", program])))
    stripped = program.with_suffix(".stripped")
    total = 0
    for file in (program, *(path for path in needed if not _SYSTEM_LIBRARY.match(path.name))):
        run(["strip", "-o", stripped, file])
        total += stripped.stat().st_size
    return total / 1e6


def _median_launches(launcher: Path, programs: Sequence[Path], rounds: int) -> list[_Launch]:
    """Starts the programs in turns, after one round that fills the page cache."""

    def launch(program: Path) -> _Launch:
        microseconds, kibibytes = map(float, run([launcher, program]).split())
        return _Launch(microseconds / 1e3, kibibytes / 1024)

    _, *turns = ([launch(program) for program in programs] for _ in range(1 + rounds))
    return [
        _Launch(
            median(turn[i].milliseconds for turn in turns),
            median(turn[i].peak_mebibytes for turn in turns),
        )
        for i in range(len(programs))
    ]


def _result(name: str, unit: str, rt: float, libtorch: float) -> Result:
    return Result(name, unit, rt, {"libtorch": libtorch})


def measure_footprint(toolchain: Toolchain, rounds: int) -> Iterator[Result]:
    """Each file is compiled once, since that takes long enough to average out noise."""
    libtorch = installation.libtorch()
    launcher = toolchain.cached_program(_SOURCES / "launch.cpp", Library())
    with TemporaryDirectory(dir=PEERS_HOME) as scratch:
        ours, theirs = Path(scratch, "add_with_rt"), Path(scratch, "add_with_libtorch")
        our_object, their_object = ours.with_suffix(".o"), theirs.with_suffix(".o")

        context_seconds = _compile_seconds(toolchain, toolchain.rt, our_object)
        their_seconds = _compile_seconds(toolchain, libtorch, their_object)
        api_seconds = _compile_seconds(toolchain, toolchain.rt, Path(scratch, "call_through_api.o"))
        yield _result("compile_context_file", "s", context_seconds, their_seconds)
        yield _result("compile_api_file", "s", api_seconds, their_seconds)

        toolchain.link(our_object, toolchain.rt, ours)
        toolchain.link(their_object, libtorch, theirs)
        yield _result("stripped_size", "MB", _shipped_megabytes(ours), _shipped_megabytes(theirs))

        our_launch, their_launch = _median_launches(launcher, [ours, theirs], rounds)
        yield _result("start_to_exit", "ms", our_launch.milliseconds, their_launch.milliseconds)
        yield _result("peak_memory", "MiB", our_launch.peak_mebibytes, their_launch.peak_mebibytes)
