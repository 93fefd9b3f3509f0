"""Fits a small network with PyTorch's DistributedDataParallel. Each worker has its own data.

It runs as `python train.py` or as `torchrun train.py`, with no addresses or ranks to pass.
"""

import hashlib
import json
import os
from pathlib import Path

import torch
import torch.distributed as distributed

use_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if use_gpu else "cpu")
if use_gpu:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if use_gpu else "gloo")
rank = distributed.get_rank()
print(f"rank {rank} of {distributed.get_world_size()} on {device}")

torch.manual_seed(rank)
network = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
model = torch.nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(1, 301):
    points = torch.rand(128, 2, device=device) * 4 - 2
    loss = torch.nn.functional.mse_loss(model(points), points.prod(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        with open("metrics.jsonl", "a") as metrics:
            print(json.dumps({"step": step, "loss": loss.item()}), file=metrics)
    if step % 50 == 0:
        print(f"step {step} loss {loss.item():.4f}")

weights = torch.nn.utils.parameters_to_vector(network.parameters()).tolist()
digest = hashlib.sha256(repr(weights).encode()).hexdigest()
Path(f"weights-{rank}.sha256").write_text(digest)
if rank == 0:
    torch.save(network.state_dict(), "model.draft")
    os.replace("model.draft", "model.pt")  # So that a stop in mid-save leaves no half of a model.
print(f"weights {digest[:16]}")
distributed.destroy_process_group()
