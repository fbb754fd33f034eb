"""The workloads, written once for every peer. ../workloads.cpp holds rt's side of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
Unary: TypeAlias = Callable[[Tensor], Tensor]

ROWS, COLUMNS = 4096, 1024
LSTM_STEPS, LSTM_FEATURES, LSTM_WIDTH = 50, 32, 64

_generator = np.random.default_rng(0)


@dataclass(frozen=True)
class Ops:
    """What a peer supplies, beyond the operators of its tensors."""

    from_numpy: Unary
    tanh: Unary
    sigmoid: Unary
    relu: Unary
    rsqrt: Unary
    row_softmax: Unary
    row_mean: Unary  # Keeps the reduced axis.
    sum: Callable[[Tensor, int | None], Tensor]
    matmul_transposed: Callable[[Tensor, Tensor], Tensor]
    transpose: Unary
    row_argmax: Unary
    row_cumulative_sum: Unary
    row_sort: Unary
    take: Callable[[Tensor, Tensor], Tensor]
    layer_norm: Callable[[Tensor, Tensor, Tensor], Tensor]
    padded_conv: Callable[[Tensor, Tensor, int], Tensor]  # Channels first, in that many groups.
    halve_by_max: Unary
    attention: Callable[[Tensor, Tensor, Tensor], Tensor]

    def normal(self, *shape: int, scale: float = 1.0) -> Tensor:
        return self.from_numpy(_generator.standard_normal(shape, dtype=np.float32) * scale)


@dataclass(frozen=True)
class Workload:
    """A function and its inputs. It captures its weights, so that a compiler may pack them."""

    function: Callable[..., Tensor]
    inputs: Sequence[Tensor]


def dense_parameters(ops: Ops, widths: Sequence[int]) -> list[Tensor]:
    """The weight and the bias of each layer in turn."""
    parameters = []
    for fan_in, fan_out in pairwise(widths):
        parameters.append(ops.normal(fan_in, fan_out, scale=fan_in**-0.5))
        parameters.append(ops.normal(fan_out, scale=0.1))
    return parameters


def perceptron(ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    for i in range(0, len(parameters), 2):
        if i > 0:
            x = ops.relu(x)
        x = x @ parameters[i] + parameters[i + 1]
    return x


def _add(ops: Ops, shape: Sequence[int]) -> Workload:
    return Workload(lambda a, b: a + b, [ops.normal(*shape), ops.normal(*shape)])


def _mlp_infer(ops: Ops) -> Workload:
    parameters = dense_parameters(ops, [32, 64, 64, 8])
    return Workload(lambda x: perceptron(ops, x, parameters), [ops.normal(1, 32)])


class Lstm:
    """Its memory is the hidden state and the cell."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self._input_weight = ops.normal(LSTM_FEATURES, 4 * LSTM_WIDTH, scale=0.2)
        self._hidden_weight = ops.normal(LSTM_WIDTH, 4 * LSTM_WIDTH, scale=0.1)
        self._bias = ops.normal(4 * LSTM_WIDTH)
        self.first = ops.normal(1, LSTM_WIDTH), ops.normal(1, LSTM_WIDTH)

    def step(self, memory: tuple[Tensor, Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        ops, width, (hidden, cell) = self._ops, LSTM_WIDTH, memory
        gates = x @ self._input_weight + hidden @ self._hidden_weight + self._bias
        admit, keep, candidate, emit = (gates[:, i * width : (i + 1) * width] for i in range(4))
        cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(candidate)
        return ops.sigmoid(emit) * ops.tanh(cell), cell


def _lstm(ops: Ops) -> Workload:
    cell = Lstm(ops)

    def unrolled(sequence: Tensor) -> Tensor:
        memory = cell.first
        for t in range(LSTM_STEPS):
            memory = cell.step(memory, sequence[t])
        return memory[0]

    return Workload(unrolled, [ops.normal(LSTM_STEPS, 1, LSTM_FEATURES)])


def _biased_gelu(ops: Ops, x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1 + ops.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def _gelu(ops: Ops, rows: int, columns: int) -> Workload:
    inputs = [ops.normal(rows, columns), ops.normal(columns)]
    return Workload(lambda x, bias: _biased_gelu(ops, x, bias), inputs)


def _add_norm(ops: Ops, rows: int = ROWS, columns: int = COLUMNS) -> Workload:
    def normalise(x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        y = x + residual
        centred = y - ops.row_mean(y)
        return centred * ops.rsqrt(ops.row_mean(centred * centred) + 1e-5) * gain + bias

    shapes = [(rows, columns), (rows, columns), (columns,), (columns,)]
    return Workload(normalise, [ops.normal(*shape) for shape in shapes])


def _softmax(ops: Ops, rows: int = ROWS, columns: int = COLUMNS) -> Workload:
    return Workload(ops.row_softmax, [ops.normal(rows, columns)])


def _encoder_layers(ops: Ops, tokens: int) -> Workload:
    width, heads = 384, 12
    sizes = [[width, 3 * width], [width, width], [width, 4 * width], [4 * width, width]]
    layers = [
        ([dense_parameters(ops, each) for each in sizes], ops.normal(width), ops.normal(width))
        for _ in range(6)
    ]

    def encode(x: Tensor) -> Tensor:
        for (project, mix, widen, narrow), gain, bias in layers:
            parts = perceptron(ops, x, project).reshape(1, tokens, 3 * heads, -1).swapaxes(1, 2)
            attended = ops.attention(*(parts[:, i * heads : (i + 1) * heads] for i in range(3)))
            merged = attended.swapaxes(1, 2).reshape(tokens, width)
            x = ops.layer_norm(x + perceptron(ops, merged, mix), gain, bias)
            hidden = _biased_gelu(ops, x @ widen[0], widen[1])
            x = ops.layer_norm(x + perceptron(ops, hidden, narrow), gain, bias)
        return x

    return Workload(encode, [ops.normal(tokens, width)])


def _matmul(ops: Ops, rows: int, inner: int, columns: int) -> Workload:
    return Workload(lambda a, b: a @ b, [ops.normal(rows, inner), ops.normal(inner, columns)])


def _matmul_transposed(ops: Ops) -> Workload:
    return Workload(ops.matmul_transposed, [ops.normal(512, 768), ops.normal(640, 768)])


def _sum(ops: Ops, axis: int | None) -> Workload:
    return Workload(lambda x: ops.sum(x, axis), [ops.normal(ROWS, COLUMNS)])


WORKLOADS: dict[str, Callable[[Ops], Workload]] = {
    "tiny_add": partial(_add, shape=[4]),
    "mlp_infer": _mlp_infer,
    "lstm": _lstm,
    "gelu_chain": partial(_gelu, rows=ROWS, columns=COLUMNS),
    "add_norm": _add_norm,
    "softmax": _softmax,
    "matmul": partial(_matmul, rows=1024, inner=1024, columns=1024),
    "matmul_odd": partial(_matmul, rows=517, inner=1031, columns=263),
    "matmul_transposed": _matmul_transposed,
    "large_add": partial(_add, shape=[ROWS, COLUMNS]),
    "sum_axis_0": partial(_sum, axis=0),
    "sum_all": partial(_sum, axis=None),
    "gelu_small": partial(_gelu, rows=37, columns=101),
}

GPU_WORKLOADS: dict[str, Callable[[Ops], Workload]] = {
    "gelu_chain_huge": partial(_gelu, rows=32768, columns=2048),
    "add_norm_huge": partial(_add_norm, rows=32768, columns=2048),
    "softmax_huge": partial(_softmax, rows=32768, columns=2048),
    "matmul_huge": partial(_matmul, rows=4096, inner=4096, columns=4096),
    "encoder_layers_16": partial(_encoder_layers, tokens=16),
    "encoder_layers_128": partial(_encoder_layers, tokens=128),
}
