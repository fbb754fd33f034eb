"""The workloads that come in a small and a large size. ../sweep.cpp holds rt's side of each."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from peers.workloads import Ops, Tensor, Workload, dense_parameters, perceptron

_generator = np.random.default_rng(0)


def _normal(ops: Ops, dtype: str, *shape: int) -> Tensor:
    return ops.from_numpy(_generator.standard_normal(shape).astype(dtype))


def _integers(ops: Ops, dtype: str, limit: int, count: int) -> Tensor:
    return ops.from_numpy(_generator.integers(0, limit, count).astype(dtype))


def _add_broadcast(ops: Ops, rows: int, columns: int) -> Workload:
    return Workload(lambda a, b: a + b, [ops.normal(rows, columns), ops.normal(columns)])


def _add_transposed(ops: Ops, rows: int, columns: int) -> Workload:
    inputs = [ops.normal(columns, rows), ops.normal(rows, columns)]
    return Workload(lambda a, b: ops.transpose(a) + b, inputs)


def _add_strided(ops: Ops, rows: int, columns: int) -> Workload:
    inputs = [ops.normal(rows, 2 * columns), ops.normal(rows, columns)]
    return Workload(lambda a, b: a[:, ::2] + b, inputs)


def _add_float16(ops: Ops, size: int) -> Workload:
    return Workload(lambda a, b: a + b, [_normal(ops, "float16", size) for _ in range(2)])


def _integer_chain(ops: Ops, size: int) -> Workload:
    return Workload(lambda a, b: a * b + a, [_integers(ops, "int32", 1000, size) for _ in range(2)])


def _tanh_float64(ops: Ops, size: int) -> Workload:
    return Workload(ops.tanh, [_normal(ops, "float64", size)])


def _sum_rows(ops: Ops, *shape: int) -> Workload:
    return Workload(lambda x: ops.sum(x, 1), [ops.normal(*shape)])


def _sum_columns(ops: Ops, *shape: int) -> Workload:
    return Workload(lambda x: ops.sum(x, 0), [ops.normal(*shape)])


def _argmax(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.row_argmax, [ops.normal(*shape)])


def _cumulative_sum(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.row_cumulative_sum, [ops.normal(*shape)])


def _sort(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.row_sort, [ops.normal(*shape)])


def _take(ops: Ops, rows: int, columns: int, count: int) -> Workload:
    indices = _integers(ops, "int64", rows, count)
    return Workload(lambda table: ops.take(table, indices), [ops.normal(rows, columns)])


def _softmax(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.row_softmax, [ops.normal(*shape)])


def _layer_norm(ops: Ops, rows: int, columns: int) -> Workload:
    gain, bias = ops.normal(columns), ops.normal(columns)
    return Workload(lambda x: ops.layer_norm(x, gain, bias), [ops.normal(rows, columns)])


def _matmul(dtype: str, ops: Ops, *sizes: int) -> Workload:
    *batch, rows, inner, columns = sizes
    inputs = [_normal(ops, dtype, *batch, rows, inner), _normal(ops, dtype, *batch, inner, columns)]
    return Workload(lambda a, b: a @ b, inputs)


def _mlp(ops: Ops, batch: int, *widths: int) -> Workload:
    parameters = dense_parameters(ops, widths)
    return Workload(lambda x: perceptron(ops, x, parameters), [ops.normal(batch, widths[0])])


def _conv(ops: Ops, filters: int, *shape: int) -> Workload:
    weight = ops.normal(filters, shape[1], 3, 3)
    return Workload(lambda x: ops.padded_conv(x, weight, 1), [ops.normal(*shape)])


def _depthwise(ops: Ops, *shape: int) -> Workload:
    weight = ops.normal(shape[1], 1, 3, 3)
    return Workload(lambda x: ops.padded_conv(x, weight, shape[1]), [ops.normal(*shape)])


def _max_pool(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.halve_by_max, [ops.normal(*shape)])


def _attention(ops: Ops, *shape: int) -> Workload:
    return Workload(ops.attention, [ops.normal(*shape) for _ in range(3)])


_BUILDERS: dict[str, Callable[..., Workload]] = {
    "add_broadcast": _add_broadcast,
    "add_transposed": _add_transposed,
    "add_strided": _add_strided,
    "add_float16": _add_float16,
    "integer_chain": _integer_chain,
    "tanh_float64": _tanh_float64,
    "sum_rows": _sum_rows,
    "sum_columns": _sum_columns,
    "argmax": _argmax,
    "cumulative_sum": _cumulative_sum,
    "sort": _sort,
    "take": _take,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "matmul_float64": partial(_matmul, "float64"),
    "matmul_tall": partial(_matmul, "float32"),
    "matmul_column": partial(_matmul, "float32"),
    "matmul_batched": partial(_matmul, "float32"),
    "conv": _conv,
    "depthwise": _depthwise,
    "max_pool": _max_pool,
    "attention": _attention,
    "mlp": _mlp,
}

SIZES: dict[str, dict[str, list[int]]] = json.loads(
    (Path(__file__).parent.parent / "sweep_sizes.json").read_text()
)


def _sized(build: Callable[..., Workload], sizes: list[int]) -> Callable[[Ops], Workload]:
    return lambda ops: build(ops, *sizes)


SWEEP = {
    f"{name}_{size}": _sized(build, sizes)
    for name, build in _BUILDERS.items()
    for size, sizes in SIZES[name].items()
}
