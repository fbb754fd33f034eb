"""PyTorch, eager and through torch.compile: python -m peers.torch_worker THREADS"""

import sys
from functools import partial

import torch

from peers.torch_ops import TORCH_OPS
from peers.worker import Mode, serve, workload_cases

MODES: dict[str, Mode] = {
    "eager": lambda function: function,
    "compile": partial(torch.compile, dynamic=False, fullgraph=True),
}

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    with torch.inference_mode():
        serve(workload_cases(TORCH_OPS, MODES))
