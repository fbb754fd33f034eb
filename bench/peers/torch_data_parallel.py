"""PyTorch's side of compare_mpi.py: DistributedDataParallel on Gloo. It mirrors data_parallel.cpp.

mpirun only starts it: python -m peers.torch_data_parallel MODE STORE BATCH WIDTH STEPS
"""

import os
import sys
from time import perf_counter

import torch
from torch import distributed, nn

BATCHES = 64


def microseconds_per_step(mode: str, batch: int, width: int, steps: int) -> float:
    network = nn.Sequential(
        nn.Linear(784, width),
        nn.ReLU(),
        nn.Linear(width, width // 2),
        nn.ReLU(),
        nn.Linear(width // 2, 10),
    )
    model = nn.parallel.DistributedDataParallel(
        network, gradient_as_bucket_view=True, static_graph=mode == "eager"
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)
    if mode == "compile":
        model = torch.compile(model, dynamic=False)

    torch.manual_seed(distributed.get_rank() + 1)
    images = torch.randn(BATCHES * batch, 784).split(batch)
    labels = torch.randint(10, (BATCHES * batch,)).split(batch)

    def run(count: int) -> float:
        for step in range(count):
            optimizer.zero_grad()
            logits = model(images[step % BATCHES])
            nn.functional.cross_entropy(logits, labels[step % BATCHES]).backward()
            optimizer.step()
        distributed.barrier()
        return perf_counter()

    start = run(steps // 4)
    return (run(steps) - start) / steps * 1e6


def main() -> None:
    mode, store, *sizes = sys.argv[1:]
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", f"file://{store}", world_size=ranks, rank=int(os.environ["OMPI_COMM_WORLD_RANK"])
    )
    time = microseconds_per_step(mode, *map(int, sizes))
    if distributed.get_rank() == 0:
        print(time)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
