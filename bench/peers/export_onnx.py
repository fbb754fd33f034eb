"""Writes each workload as an ONNX model: python -m peers.export_onnx FOLDER"""

import sys
import warnings
from pathlib import Path

import torch

from peers.torch_ops import TORCH_OPS
from peers.workloads import LSTM_FEATURES, LSTM_WIDTH, WORKLOADS, Ops, Tensor, Workload


def _lstm_operator(ops: Ops) -> Workload:
    """ONNX Runtime's LSTM operator is several times faster than its unrolled graph."""
    layer = torch.nn.LSTM(LSTM_FEATURES, LSTM_WIDTH).requires_grad_(False)

    def last_hidden(sequence: Tensor) -> Tensor:
        _, (hidden, _) = layer(sequence)
        return hidden

    return Workload(last_hidden, WORKLOADS["lstm"](ops).inputs)


def _export(workload: Workload, model: Path) -> None:
    inputs = tuple(workload.inputs)
    traced = torch.jit.trace(workload.function, inputs)
    torch.onnx.export(traced, inputs, model, dynamo=False, opset_version=17)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The tracer warns that shapes are fixed, which is intended.
    for name, build in (WORKLOADS | {"lstm": _lstm_operator}).items():
        _export(build(TORCH_OPS), Path(sys.argv[1], f"{name}.onnx"))
