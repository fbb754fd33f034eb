"""Starts the peers, each at the thread counts that could give its best time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness import installation
from harness.commands import BENCH, PEERS_HOME
from harness.contest import Peer
from harness.programs import NativeProgram, start_worker
from harness.toolchain import Library, Toolchain

_ALL_THREADS = len(os.sched_getaffinity(0))
_ONE_AND_ALL_THREADS = sorted({1, _ALL_THREADS})

_WORKER_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TORCHINDUCTOR_CACHE_DIR": str(PEERS_HOME / "inductor"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # Starts no pool of compiler processes.
}


class Lineup:
    """Starts the programs of peers/. Their processes end when `cleanup` closes."""

    def __init__(self, toolchain: Toolchain, cleanup: ExitStack) -> None:
        self._toolchain = toolchain
        self._cleanup = cleanup

    def native(self, name: str, library: Library, *arguments: Path) -> Iterator[Peer]:
        timed = replace(library, link_flags=[*library.link_flags, "-lbenchmark"])
        program = self._toolchain.cached_program(BENCH / "peers" / f"{name}.cpp", timed)
        for threads in _ONE_AND_ALL_THREADS:
            yield Peer(name, "C++", threads, NativeProgram([program, *arguments, str(threads)]))

    def python(self, name: str, thread_counts: Sequence[int]) -> Iterator[Peer]:
        command = [str(installation.peers_python()), "-m", f"peers.{name}_worker"]
        for threads in thread_counts:
            worker = start_worker([*command, str(threads)], _WORKER_VARIABLES)
            yield Peer(name, "Python", threads, self._cleanup.enter_context(worker))


# One thread wins only on small workloads, where the interpreter puts torch and TensorFlow far
# behind the C++ peers.
PEERS: dict[str, Callable[[Lineup], Iterator[Peer]]] = {
    "libtorch": lambda lineup: lineup.native("libtorch", installation.libtorch()),
    "onnxruntime": lambda lineup: lineup.native(
        "onnxruntime", installation.libonnxruntime(), installation.onnx_models()
    ),
    "jax": lambda lineup: lineup.python("jax", _ONE_AND_ALL_THREADS),
    "torch": lambda lineup: lineup.python("torch", [_ALL_THREADS]),
    "tensorflow": lambda lineup: lineup.python("tensorflow", [_ALL_THREADS]),
}
