"""Learns which points lie within the circle. LR and HIDDEN are variables, for a sweep to set."""

import json
import math
import os
import random
from pathlib import Path

from model import Weights, learn, predict

LR = float(os.environ.get("LR", "0.01"))
HIDDEN = int(os.environ.get("HIDDEN", "4"))
EPOCHS = 30


def measure(weights: Weights, points: list) -> tuple[float, float]:
    """The loss and the accuracy."""
    right = [abs(1 - label - predict(weights, x, y)[0]) for x, y, label in points]
    loss = sum(-math.log(max(chance, 1e-12)) for chance in right)
    return loss / len(right), sum(chance > 0.5 for chance in right) / len(right)


train = json.loads(Path("data/train.json").read_text())
validation = json.loads(Path("data/validation.json").read_text())
chance = random.Random(0)
weights = [[chance.gauss(0, 1) for _ in range(3)] + [0.0] for _ in range(HIDDEN)]

for epoch in range(1, EPOCHS + 1):
    chance.shuffle(train)
    for x, y, label in train:
        learn(weights, x, y, label, LR)
    loss, accuracy = measure(weights, validation)
    with open("metrics.jsonl", "a") as metrics:
        print(json.dumps({"step": epoch, "loss": loss, "accuracy": accuracy}), file=metrics)
    if epoch % 10 == 0:
        print(f"epoch {epoch}: loss {loss:.3f}, accuracy {accuracy:.1%}", flush=True)

Path("model.draft").write_text(json.dumps(weights))
os.replace("model.draft", "model.json")  # So that a stop in mid-save leaves no half of a model.
