"""The compiler that built rt_bench, which also builds the peers and the footprint programs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.commands import BENCH, PEERS_HOME, BenchError, Command, announce, make_if_stale, run


@dataclass(frozen=True)
class Library:
    """The flags that a program needs in order to use a library."""

    compile_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    rt: Library

    @classmethod
    def beside(cls, rt_bench: Path) -> Self:
        """Reads what bench/CMakeLists.txt wrote next to the executable."""
        description = rt_bench.with_name("toolchain.txt")
        if not (rt_bench.is_file() and description.is_file()):
            raise BenchError(f"{rt_bench} or {description} is missing: build the target rt_bench")
        compiler, *flags = filter(None, description.read_text().splitlines())
        return cls(compiler, Library(compile_flags=flags))

    def compile(self, source: Path, library: Library, output: Path) -> None:
        self._run([*library.compile_flags, "-c", source, "-o", output])

    def link(self, compiled: Path, library: Library, output: Path) -> None:
        self._run([compiled, *library.link_flags, "-o", output])

    def cached_program(self, source: Path, library: Library) -> Path:
        """Builds a program of one source file, unless nothing that it depends on has changed."""
        program = PEERS_HOME / "programs" / source.stem
        flags = [*library.compile_flags, *library.link_flags]

        def build() -> None:
            announce(f"Building {source.relative_to(BENCH.parent)}")
            program.parent.mkdir(parents=True, exist_ok=True)
            self._run([source, *flags, "-o", program])

        files = [source, *sorted(BENCH.glob("*.hpp")), BENCH / "requirements.txt"]
        make_if_stale(program, [self.compiler, *flags, *files], build)
        return program

    def _run(self, arguments: Command) -> None:
        run([self.compiler, "-std=c++23", "-O2", "-pthread", *arguments], {"CCACHE_DISABLE": "1"})
