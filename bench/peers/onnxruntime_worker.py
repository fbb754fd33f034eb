"""ONNX Runtime from Python: python -m peers.onnxruntime_worker MODELS THREADS"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from peers.worker import Sampler, serve, steady_sampler


def _prepare(model: Path, threads: int) -> Sampler:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    generator = np.random.default_rng(0)
    inputs = {
        entry.name: generator.standard_normal(entry.shape, dtype=np.float32)
        for entry in session.get_inputs()
    }
    return steady_sampler(partial(session.run, None, inputs))


if __name__ == "__main__":
    models, threads = Path(sys.argv[1]).iterdir(), int(sys.argv[2])
    serve({f"graph/{model.stem}": partial(_prepare, model, threads) for model in models})
