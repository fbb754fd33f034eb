"""The gradient workloads, for the peers that differentiate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from peers.sweep import SIZES
from peers.workloads import Ops, Tensor, dense_parameters, perceptron


@dataclass(frozen=True)
class Objective:
    loss: Callable[[Sequence[Tensor], Tensor], Tensor]
    parameters: list[Tensor]
    batch: Tensor
    rate: float | None = None
    """That of a step of gradient descent. With none, a call only gives the gradients."""


def _mlp(sizes: Sequence[int], ops: Ops) -> Objective:
    batch, *widths = sizes
    return Objective(
        lambda parameters, x: ops.sum(perceptron(ops, x, parameters) ** 2, None),
        dense_parameters(ops, widths),
        ops.normal(batch, widths[0]),
    )


def _cnn(ops: Ops) -> Objective:
    def loss(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
        for filters in parameters[:2]:
            x = ops.halve_by_max(ops.relu(ops.padded_conv(x, filters, 1)))
        return ops.sum(perceptron(ops, x.reshape(len(x), -1), parameters[2:]) ** 2, None)

    filters = [ops.normal(16, 1, 3, 3, scale=0.3), ops.normal(32, 16, 3, 3, scale=0.08)]
    parameters = filters + dense_parameters(ops, [32 * 7 * 7, 10])
    return Objective(loss, parameters, ops.normal(32, 1, 28, 28), rate=1e-7)


OBJECTIVES: dict[str, Callable[[Ops], Objective]] = {
    "cnn_train_step": _cnn,
    **{
        f"mlp_gradient_{size}": partial(_mlp, sizes)
        for size, sizes in SIZES["mlp_gradient"].items()
    },
}
