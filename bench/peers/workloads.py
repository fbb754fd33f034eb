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


def _lstm(ops: Ops) -> Workload:
    width = LSTM_WIDTH
    input_weight = ops.normal(LSTM_FEATURES, 4 * width, scale=0.2)
    hidden_weight = ops.normal(width, 4 * width, scale=0.1)
    bias = ops.normal(4 * width)
    first_hidden, first_cell = ops.normal(1, width), ops.normal(1, width)

    def unrolled(sequence: Tensor) -> Tensor:
        hidden, cell = first_hidden, first_cell
        for t in range(LSTM_STEPS):
            gates = sequence[t] @ input_weight + hidden @ hidden_weight + bias
            admit, keep, candidate, emit = (gates[:, i * width : (i + 1) * width] for i in range(4))
            cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(candidate)
            hidden = ops.sigmoid(emit) * ops.tanh(cell)
        return hidden

    return Workload(unrolled, [ops.normal(LSTM_STEPS, 1, LSTM_FEATURES)])


def _gelu(ops: Ops, rows: int, columns: int) -> Workload:
    def biased_gelu(x: Tensor, bias: Tensor) -> Tensor:
        y = x + bias
        return 0.5 * y * (1 + ops.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))

    return Workload(biased_gelu, [ops.normal(rows, columns), ops.normal(columns)])


def _add_norm(ops: Ops) -> Workload:
    def normalise(x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        y = x + residual
        centred = y - ops.row_mean(y)
        return centred * ops.rsqrt(ops.row_mean(centred * centred) + 1e-5) * gain + bias

    shapes = [(ROWS, COLUMNS), (ROWS, COLUMNS), (COLUMNS,), (COLUMNS,)]
    return Workload(normalise, [ops.normal(*shape) for shape in shapes])


def _softmax(ops: Ops) -> Workload:
    return Workload(ops.row_softmax, [ops.normal(ROWS, COLUMNS)])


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
