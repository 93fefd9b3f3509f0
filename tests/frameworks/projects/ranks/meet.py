"""Trains for a step in the way that its argument names. Each rank then says who took part.

There are no GPUs here, so where a library would look at them, this script tells it what it would
have found.
"""

import os
import sys

import torch
import torch.distributed as distributed

GPUS = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
# With GPUs, accelerate joins a group exactly if this is set. On CPUs it has to be asked to.
HAS_LOCAL_RANK = "LOCAL_RANK" in os.environ


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x):
        return {"loss": super().forward(x).sum()}


def report():
    count, rank = torch.ones(1), 0
    if distributed.is_initialized():
        distributed.all_reduce(count)
        rank = distributed.get_rank()
    os.write(1, f"rank {rank} of {count.item():.0f} trained\n".encode())


def plain():
    distributed.init_process_group("gloo")
    torch.nn.parallel.DistributedDataParallel(Model())(torch.ones(1))["loss"].backward()
    report()


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=HAS_LOCAL_RANK)
    accelerator.backward(accelerator.prepare(Model())(torch.ones(1))["loss"])
    report()


def trainer():
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "out", max_steps=1, use_cpu=HAS_LOCAL_RANK, save_strategy="no", disable_tqdm=True
    )
    Trainer(Model(), arguments, train_dataset=[{"x": torch.ones(1)}] * 32).train()
    report()


def lightning():
    from lightning import LightningModule, Trainer

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def on_train_end(self):
            report()

    trainer = Trainer(devices=GPUS, max_steps=1, barebones=True)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(8, 1)))


{way.__name__: way for way in (plain, accelerate, trainer, lightning)}[sys.argv[1]]()
if distributed.is_initialized():
    distributed.barrier()
    distributed.destroy_process_group()
