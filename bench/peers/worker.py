"""Times a Python peer's cases on request. harness/programs.py holds the other end.

The worker first writes its cases, each "mode/workload", on one line. Then it answers each line
"CASE SECONDS" with the microseconds that one call takes, averaged over about that long.
"""

import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TypeAlias

from peers.sweep import SWEEP
from peers.workloads import GPU_WORKLOADS, WORKLOADS, Ops, Tensor, Workload

Sampler: TypeAlias = Callable[[float], float]
"""Given the seconds to spend, returns the seconds that one call takes."""

Case: TypeAlias = Callable[[], Sampler]
"""Makes the inputs and compiles. It is called once, when the case is first asked for."""

Wait: TypeAlias = Callable[[Tensor], object]
Mode: TypeAlias = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]

_WARM_UP_SECONDS = 0.02
_FEWEST_CALLS = 3


def _already_finished(_: Tensor) -> None:
    pass


def seconds_per_call(call: Callable[[], Tensor], wait: Wait, count: int) -> float:
    """Issues the calls back to back, and waits once, for the last result."""
    start = time.perf_counter()
    for _ in range(count - 1):
        call()
    wait(call())
    return (time.perf_counter() - start) / count


def steady_sampler(call: Callable[[], Tensor], wait: Wait = _already_finished) -> Sampler:
    """A sampler of warm calls. The first call, which may compile, is made here."""
    wait(call())

    def sample(seconds: float) -> float:
        count = 1
        while (estimate := seconds_per_call(call, wait, count)) * count < _WARM_UP_SECONDS:
            count *= 2
        return seconds_per_call(call, wait, max(_FEWEST_CALLS, round(seconds / estimate)))

    return sample


def workload_cases(
    ops: Ops, modes: Mapping[str, Mode], wait: Wait = _already_finished
) -> dict[str, Case]:
    """Every shared workload in every mode. A mode wraps a function, as `jax.jit` does."""

    def prepare(mode: Mode, build: Callable[[Ops], Workload]) -> Sampler:
        workload = build(ops)
        return steady_sampler(partial(mode(workload.function), *workload.inputs), wait)

    return {
        f"{mode_name}/{name}": partial(prepare, mode, build)
        for mode_name, mode in modes.items()
        for name, build in (WORKLOADS | SWEEP | GPU_WORKLOADS).items()
    }


def serve(cases: Mapping[str, Case]) -> None:
    """Answers requests until standard input closes."""
    prepared = {name: cache(case) for name, case in cases.items()}
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a peer prints is no reply.
        print(*cases, file=replies, flush=True)
        for request in sys.stdin:
            name, seconds = request.split()
            print(prepared[name]()(float(seconds)) * 1e6, file=replies, flush=True)
