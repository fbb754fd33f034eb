"""PyTorch's spelling of the workloads' ops."""

import torch
from torch.nn import functional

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
    transpose=torch.t,
    row_argmax=lambda x: torch.argmax(x, -1),
    row_cumulative_sum=lambda x: torch.cumsum(x, -1),
    row_sort=lambda x: torch.sort(x).values,
    take=lambda table, rows: torch.index_select(table, 0, rows),
    layer_norm=lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
    padded_conv=lambda x, weight, groups: functional.conv2d(x, weight, padding=1, groups=groups),
    halve_by_max=lambda x: functional.max_pool2d(x, 2),
    attention=lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
)
