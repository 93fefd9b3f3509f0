"""Saves 100 MB from within its TERM handler, beside data loader workers, and checks the file."""

import os
import signal
import sys
import time

import torch


def save(*_):
    time.sleep(0.5)  # By now PyTorch has raised, if a worker has died.
    name = f"last-{os.getpid()}.pt"
    torch.save(torch.ones(25_000_000), name)
    os.write(1, f"saved {torch.load(name, mmap=True).nbytes} bytes\n".encode())
    os.remove(name)
    sys.exit()


def train(_=None):
    signal.signal(signal.SIGTERM, save)
    for step, _ in enumerate(torch.utils.data.DataLoader(range(6000), num_workers=2)):
        if step == 2:
            os.write(1, b"training\n")
        time.sleep(0.1)


if __name__ == "__main__":
    torch.multiprocessing.spawn(train) if "--spawn" in sys.argv else train()
