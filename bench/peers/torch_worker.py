"""PyTorch, eager and through torch.compile: python -m peers.torch_worker THREADS"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from tempfile import NamedTemporaryFile

import numpy as np
import torch

from peers.sweep import SIZES
from peers.torch_ops import TORCH_OPS
from peers.training import OBJECTIVES, Objective
from peers.worker import Case, Mode, Sampler, serve, steady_sampler, workload_cases
from peers.workloads import Ops, Tensor

MODES: dict[str, Mode] = {
    "eager": lambda function: function,
    "compile": partial(torch.compile, dynamic=False, fullgraph=True),
}


def _without_autograd(case: Case) -> Sampler:
    sampler: Sampler = torch.inference_mode()(torch.inference_mode()(case)())
    return sampler


def step_of(objective: Objective, mode: Mode) -> Callable[[], Sequence[Tensor]]:
    parameters = [each.requires_grad_() for each in objective.parameters]
    loss = mode(objective.loss)

    def step() -> Sequence[Tensor]:
        gradients: Sequence[Tensor] = torch.autograd.grad(
            loss(parameters, objective.batch), parameters
        )
        if objective.rate is not None:
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-objective.rate)
        return gradients

    return step


def _training(mode: Mode, build: Callable[[Ops], Objective]) -> Sampler:
    return steady_sampler(step_of(build(TORCH_OPS), mode))


def _load_npy(size: int) -> Sampler:
    file = NamedTemporaryFile(suffix=".npy")  # noqa: SIM115 - it lives as long as the sampler
    np.save(file.name, np.ones(size, np.float32))
    return steady_sampler(lambda: np.load(file.name))


def _cases() -> dict[str, Case]:
    shared = workload_cases(TORCH_OPS, MODES)
    cases: dict[str, Case] = {name: partial(_without_autograd, shared[name]) for name in shared}
    for name, build in OBJECTIVES.items():
        cases |= {f"{mode}/{name}": partial(_training, MODES[mode], build) for mode in MODES}
    for name, (size,) in SIZES["load_npy"].items():
        cases[f"numpy/load_npy_{name}"] = partial(_load_npy, size)
    return cases


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    serve(_cases())
