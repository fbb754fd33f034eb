"""PyTorch's spelling of the workloads' ops."""

import torch

from peers.workloads import Ops

TORCH_OPS = Ops(
    from_numpy=torch.from_numpy,
    tanh=torch.tanh,
    sigmoid=torch.sigmoid,
    relu=torch.relu,
    rsqrt=torch.rsqrt,
    row_softmax=lambda x: torch.softmax(x, -1),
    row_mean=lambda x: torch.mean(x, -1, keepdim=True),
    sum=lambda x, axis: torch.sum(x) if axis is None else torch.sum(x, axis),
    matmul_transposed=lambda a, b: a @ b.T,
)
