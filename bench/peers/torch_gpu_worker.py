"""PyTorch on a GPU, eager, compiled and as a CUDA graph: python -m peers.torch_gpu_worker"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from peers.torch_ops import TORCH_OPS
from peers.torch_worker import MODES, step_of
from peers.training import OBJECTIVES, Objective
from peers.worker import Case, Sampler, serve, steady_sampler, workload_cases
from peers.workloads import Ops, Tensor, dense_parameters, perceptron

_OPS = replace(TORCH_OPS, from_numpy=lambda array: torch.from_numpy(array).cuda())

_WARM_UP_CALLS = 3


def _wait(_: Tensor) -> None:
    torch.cuda.synchronize()


def _graphed(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Records the first call's arguments, and replays on them with no copy."""
    graph = torch.cuda.CUDAGraph()
    results: list[Tensor] = []

    def call(*arguments: Tensor) -> Tensor:
        if not results:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(_WARM_UP_CALLS):
                    function(*arguments)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                results.append(function(*arguments))
        graph.replay()
        return results[0]

    return call


def _adam_step() -> Callable[[], None]:
    images = _OPS.normal(64, 784)
    targets = torch.eye(10, device=images.device)[torch.arange(64) % 10]
    parameters = [each.requires_grad_() for each in dense_parameters(_OPS, [784, 256, 128, 10])]
    adam = torch.optim.Adam(parameters, fused=True, capturable=True)

    def step() -> None:
        adam.zero_grad()
        log_probabilities = perceptron(_OPS, images, parameters).log_softmax(-1)
        (-(log_probabilities * targets).sum(-1).mean()).backward()
        adam.step()

    return step


def _gradient_step(build: Callable[[Ops], Objective]) -> Callable[[], Tensor]:
    return step_of(build(_OPS), MODES["eager"])


def _training(make_step: Callable[[], Callable[[], Tensor]], is_graphed: bool) -> Sampler:
    step = make_step()
    return steady_sampler(_graphed(step) if is_graphed else step, _wait)


def _cases() -> dict[str, Case]:
    modes = MODES | {"graph": lambda function: _graphed(MODES["compile"](function))}
    cases = workload_cases(_OPS, modes, _wait)
    steps: dict[str, Callable[[], Callable[[], Tensor]]] = {"train_step": _adam_step}
    steps |= {name: partial(_gradient_step, build) for name, build in OBJECTIVES.items()}
    for name, make_step in steps.items():
        cases[f"eager/{name}"] = partial(_training, make_step, False)
        cases[f"graph/{name}"] = partial(_training, make_step, True)
    return cases


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch._dynamo.config.recompile_limit = 256  # The workloads share their functions.
    serve(_cases())
