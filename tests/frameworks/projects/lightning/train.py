"""Teaches a tiny network to multiply two numbers."""

import argparse
import hashlib
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

parser = argparse.ArgumentParser()
parser.add_argument("--slow", action="store_true", help="Dawdle after the next checkpoint.")
slow = parser.parse_args().slow


class Product(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
        self.network = torch.nn.Sequential(*layers)

    def training_step(self, points):
        loss = torch.nn.functional.mse_loss(self.network(points), points.prod(1, keepdim=True))
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def on_train_start(self):
        self.first_step = self.global_step
        print(f"starting at step {self.global_step}")

    def on_train_batch_end(self, *_):
        if slow and (self.global_step - 1) // 100 > self.first_step // 100:
            print(f"finished step {self.global_step}")
            time.sleep(2)


lightning.seed_everything(0)
# Every batch is the same, as Lightning does not resume a data loader in mid-epoch.
points = (torch.rand(32, 2) * 4 - 2).repeat(50, 1)
loader = torch.utils.data.DataLoader(points, batch_size=32, num_workers=1, persistent_workers=True)
model = Product()
trainer = lightning.Trainer(
    max_steps=400,
    log_every_n_steps=20,
    callbacks=[ModelCheckpoint(every_n_train_steps=100, save_on_exception=True)],
    enable_progress_bar=False,
    enable_model_summary=False,
)
checkpoints = Path().glob("lightning_logs/*/checkpoints/*.ckpt")
newest = max(checkpoints, key=lambda path: path.stat().st_mtime, default=None)
trainer.fit(model, loader, ckpt_path=newest)

weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
digest = hashlib.sha256(repr(weights).encode()).hexdigest()
print(f"ended at step {trainer.global_step} with weights {digest}")
