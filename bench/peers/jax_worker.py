"""JAX through jax.jit: python -m peers.jax_worker THREADS"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from peers.training import OBJECTIVES, Objective
from peers.worker import Case, Sampler, seconds_per_call, serve, steady_sampler, workload_cases
from peers.workloads import (
    LSTM_FEATURES,
    LSTM_STEPS,
    Lstm,
    Ops,
    Tensor,
    dense_parameters,
    perceptron,
)

OPS = Ops(
    from_numpy=jnp.asarray,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    relu=jax.nn.relu,
    rsqrt=jax.lax.rsqrt,
    row_softmax=jax.nn.softmax,
    row_mean=lambda x: jnp.mean(x, -1, keepdims=True),
    sum=jnp.sum,
    matmul_transposed=lambda a, b: a @ b.T,
    transpose=jnp.transpose,
    row_argmax=lambda x: jnp.argmax(x, -1),
    row_cumulative_sum=lambda x: jnp.cumsum(x, -1),
    row_sort=jnp.sort,
    take=lambda table, rows: table[rows],
    layer_norm=lambda x, gain, bias: jax.nn.standardize(x) * gain + bias,
    padded_conv=lambda x, weight, groups: jax.lax.conv_general_dilated(
        x, weight, (1, 1), "SAME", feature_group_count=groups
    ),
    halve_by_max=lambda x: jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"
    ),
    attention=lambda q, k, v: jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v,
)


class _Training(NamedTuple):
    parameters: list[Tensor]
    means: list[Tensor]
    variances: list[Tensor]
    step_number: Tensor


def _cross_entropy(parameters: list[Tensor], images: Tensor, targets: Tensor) -> Tensor:
    log_probabilities = jax.nn.log_softmax(perceptron(OPS, images, parameters))
    return -jnp.mean(jnp.sum(log_probabilities * targets, -1))


def _adam_step(state: _Training, images: Tensor, targets: Tensor) -> _Training:
    gradients = jax.grad(_cross_entropy)(state.parameters, images, targets)
    t = state.step_number
    rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.means, gradients)
    variances = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state.variances, gradients)
    parameters = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), state.parameters, means, variances
    )
    return _Training(parameters, means, variances, t + 1)


def _new_train_step() -> Callable[[], _Training]:
    images, targets = (
        OPS.normal(64, 784),
        jax.nn.one_hot(jnp.arange(64) % 10, 10, dtype=jnp.float32),
    )
    parameters = dense_parameters(OPS, [784, 256, 128, 10])
    means, variances = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    state = _Training(parameters, means, variances, jnp.float32(1))
    jax.block_until_ready((state, images, targets))
    compiled: Callable[..., _Training] = jax.jit(_adam_step, donate_argnums=0)

    def step() -> _Training:
        nonlocal state
        state = compiled(state, images, targets)
        return state

    return step


def _sample_first_call(_seconds: float) -> float:
    step = _new_train_step()
    jax.clear_caches()
    return seconds_per_call(step, jax.block_until_ready, count=1)


def _compiled_case(function: Callable[..., Tensor], *inputs: Tensor) -> Sampler:
    compiled = jax.jit(function)
    return steady_sampler(lambda: compiled(*inputs), jax.block_until_ready)


def _lstm_scan() -> Sampler:
    cell = Lstm(OPS)

    def scanned(sequence: Tensor) -> Tensor:
        (hidden, _), _ = jax.lax.scan(lambda *turn: (cell.step(*turn), None), cell.first, sequence)
        return hidden

    return _compiled_case(scanned, OPS.normal(LSTM_STEPS, 1, LSTM_FEATURES))


def _jacobian() -> Sampler:
    parameters = dense_parameters(OPS, [12, 64, 64, 6])
    return _compiled_case(jax.jacrev(lambda x: perceptron(OPS, x, parameters)), OPS.normal(12))


def _per_example_gradients() -> Sampler:
    gradient = jax.grad(lambda parameters, x: jnp.sum(perceptron(OPS, x, parameters) ** 2))
    parameters = dense_parameters(OPS, [100, 128, 10])
    return _compiled_case(jax.vmap(gradient, (None, 0)), parameters, OPS.normal(128, 100))


def _springs() -> Sampler:
    start = OPS.normal(8)

    def loss(stiffness: Tensor) -> Tensor:
        def step(motion: tuple[Tensor, Tensor], _: None) -> tuple[tuple[Tensor, Tensor], None]:
            x, v = motion
            v = v - 0.01 * (stiffness * x + 0.1 * v)
            return (x + 0.01 * v, v), None

        (x, _), _ = jax.lax.scan(step, (start, jnp.zeros_like(start)), length=1000)
        return jnp.sum(x**2)

    return _compiled_case(jax.grad(loss), jnp.ones(8, jnp.float32))


def _training(build: Callable[[Ops], Objective]) -> Sampler:
    objective = build(OPS)
    gradient, rate, parameters = jax.grad(objective.loss), objective.rate, objective.parameters
    if rate is None:
        return _compiled_case(gradient, parameters, objective.batch)

    def descend(old: list[Tensor], batch: Tensor) -> list[Tensor]:
        return [p - rate * g for p, g in zip(old, gradient(old, batch), strict=True)]

    compiled: Callable[..., list[Tensor]] = jax.jit(descend, donate_argnums=0)

    def step() -> list[Tensor]:
        nonlocal parameters
        parameters = compiled(parameters, objective.batch)
        return parameters

    return steady_sampler(step, jax.block_until_ready)


def _limit_threads(threads: int) -> None:
    """XLA has no setting for this: it sizes its pools by the cores that it may run on."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    jax.config.update("jax_cpu_enable_async_dispatch", threads > 1)


OWN_CASES: dict[str, Case] = {
    "scan/lstm": _lstm_scan,
    "jit/jacobian": _jacobian,
    "jit/per_example_gradients": _per_example_gradients,
    "jit/springs": _springs,
    "jit/train_step": lambda: steady_sampler(_new_train_step(), jax.block_until_ready),
    "jit/train_step_first_call": lambda: _sample_first_call,
    **{f"jit/{name}": partial(_training, build) for name, build in OBJECTIVES.items()},
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    _limit_threads(int(sys.argv[1]))
    serve(workload_cases(OPS, {"jit": jax.jit}, jax.block_until_ready) | OWN_CASES)
