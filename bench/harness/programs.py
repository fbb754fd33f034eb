"""The two kinds of program that take samples. Neither uses the processor between samples."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, NamedTuple, Protocol, Self

from harness.commands import BENCH, BenchError, Command, command_line, run

SAMPLE_SECONDS = 0.1


class Case(NamedTuple):
    """A workload and a way to run it. Programs spell it "mode/workload"."""

    mode: str
    workload: str

    @classmethod
    def parse(cls, text: str) -> Self:
        mode, workload, *_ = text.split("/")  # Google Benchmark appends its settings.
        return cls(mode, workload)

    @property
    def is_eager(self) -> bool:
        return self.mode in {"eager", "async"}

    def __str__(self) -> str:
        return f"{self.mode}/{self.workload}"


class Program(Protocol):
    cases: list[Case]

    def sample(self, case: Case) -> float:
        """The mean microseconds of one call."""


class NativeProgram:
    """A Google Benchmark executable, started afresh for each sample."""

    def __init__(self, command: Command) -> None:
        self._command = command
        listing = run([*command, "--benchmark_list_tests"])
        self.cases = [Case.parse(name) for name in listing.split()]

    def sample(self, case: Case) -> float:
        return self.measure(case, "real_time")

    def measure(self, case: Case, figure: str) -> float:
        if case not in self.cases:
            raise BenchError(f"{self._command[0]} has no case {case}")
        options = [
            f"--benchmark_filter=^{case}/",
            f"--benchmark_min_time={SAMPLE_SECONDS}",
            "--benchmark_format=json",
        ]
        (result,) = json.loads(run([*self._command, *options]))["benchmarks"]
        return float(result[figure])


class PythonWorker:
    """A process of peers/worker.py. It is slow to start, so it lives on, suspended while idle."""

    def __init__(self, command: Command, process: subprocess.Popen[str], log: IO[str]) -> None:
        self._command = command
        self._process = process
        self._log = log
        self.cases = [Case.parse(name) for name in self._read_and_suspend().split()]

    def sample(self, case: Case) -> float:
        os.killpg(self._process.pid, signal.SIGCONT)
        print(case, SAMPLE_SECONDS, file=self._process.stdin, flush=True)
        return float(self._read_and_suspend())

    def _read_and_suspend(self) -> str:
        assert self._process.stdout is not None
        reply: str = self._process.stdout.readline()
        if not reply:
            self._process.wait()  # It closes its replies before it logs the reason.
            self._log.seek(0)
            raise BenchError(f"{command_line(self._command)} ended early\n{self._log.read()}")
        os.killpg(self._process.pid, signal.SIGSTOP)
        return reply


@contextmanager
def start_worker(command: Command, variables: Mapping[str, str]) -> Iterator[PythonWorker]:
    """What the worker logs is shown only if it fails."""
    # In a process group of its own, the worker is suspended together with its children, and the
    # kernel hangs it up if this process is killed meanwhile.
    with (
        TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            cwd=BENCH,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            process_group=0,
        ) as process,
    ):
        try:
            yield PythonWorker(command, process, log)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
