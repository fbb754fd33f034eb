"""Writes each workload as an ONNX model: python -m peers.export_onnx FOLDER REAL_MODELS

NAME.onnx has NAME.inputs beside it, which ../model_inputs.hpp reads.
"""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

import torch

from peers.sweep import SWEEP
from peers.torch_ops import TORCH_OPS
from peers.workloads import LSTM_FEATURES, LSTM_WIDTH, WORKLOADS, Ops, Tensor, Workload

# The exporter writes an invalid model for torch.sort.
_OPS = replace(TORCH_OPS, row_sort=lambda x: x.topk(int(x.shape[1]), largest=False).values)

_TOKENS = ("input_ids", "attention_mask", "token_type_ids")

# For each row, the model that test/models/prepare.py writes, and its inputs.
_REAL_MODELS = {
    "silero": ("silero", ["input 0 1 576", "state 0 2 1 128", "sr 16000"]),
    "encoder_16": ("minilm", [f"{name} 1 1 16" for name in _TOKENS]),
    "encoder_128": ("minilm", [f"{name} 1 1 128" for name in _TOKENS]),
    "resnet18": ("resnet18_dynamo", ["x 0 1 3 224 224"]),
    "mobilenetv2": ("mobilenetv2", ["x 0 1 3 224 224"]),
    "distilgpt2": ("distilgpt2", ["tokens 1 1 1", *(f"past.{i} 0 1 12 16 64" for i in range(12))]),
}


def _lstm_operator(ops: Ops) -> Workload:
    """ONNX Runtime's LSTM operator is several times faster than its unrolled graph."""
    layer = torch.nn.LSTM(LSTM_FEATURES, LSTM_WIDTH).requires_grad_(False)

    def last_hidden(sequence: Tensor) -> Tensor:
        _, (hidden, _) = layer(sequence)
        return hidden

    return Workload(last_hidden, WORKLOADS["lstm"](ops).inputs)


def _export(workload: Workload, model: Path) -> None:
    inputs = tuple(workload.inputs)
    names = [f"input{i}" for i in range(len(inputs))]
    traced = torch.jit.trace(workload.function, inputs)
    torch.onnx.export(traced, inputs, model, input_names=names, dynamo=False, opset_version=17)
    lines = [" ".join(map(str, [name, 1, *x.shape])) for name, x in zip(names, inputs, strict=True)]
    model.with_suffix(".inputs").write_text("\n".join(lines))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The tracer warns that shapes are fixed, which is intended.
    folder, real_models = map(Path, sys.argv[1:])
    for name, build in (WORKLOADS | SWEEP | {"lstm": _lstm_operator}).items():
        _export(build(_OPS), folder / f"{name}.onnx")
    for name, (source, inputs) in _REAL_MODELS.items():
        (folder / f"{name}.onnx").symlink_to(real_models / source / "model.onnx")
        (folder / f"{name}.inputs").write_text("\n".join(inputs))
