"""Trains a small neural network to tell two spirals apart. It needs nothing but Python.

What it writes in its folder is kept, and comes back in the next attempt, so its checkpoint lets a
retry go on where this one stopped. It saves by rename, so a stop never leaves half of one.
Each line that it adds to metrics.jsonl becomes a point of the curves on the job's page.
"""

import json
import math
import os
import random
from pathlib import Path

EPOCHS = int(os.environ.get("EPOCHS", "60"))
HIDDEN = 32
MODEL = Path("model.json")
METRICS = Path("metrics.jsonl")

Point = tuple[float, float, int]
Weights = list[list[float]]  # For each hidden unit: from x, from y, bias, and to the output.


def spirals(count: int, chance: random.Random) -> list[Point]:
    points = []
    for index in range(count):
        label, radius = index % 2, chance.uniform(0.3, 3)
        angle = 2.6 * radius + math.pi * label + chance.gauss(0, 0.2)
        points.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return points


def predict(weights: Weights, x: float, y: float) -> tuple[float, list[float]]:
    hidden = [math.tanh(wx * x + wy * y + bias) for wx, wy, bias, _ in weights]
    score = sum(unit[3] * value for unit, value in zip(weights, hidden, strict=True))
    return 0.5 + 0.5 * math.tanh(score / 2), hidden


def learn(weights: Weights, point: Point, rate: float) -> float:
    x, y, label = point
    probability, hidden = predict(weights, x, y)
    step = rate * (probability - label)
    for unit, value in zip(weights, hidden, strict=True):
        inner = step * unit[3] * (1 - value * value)
        unit[0] -= inner * x
        unit[1] -= inner * y
        unit[2] -= inner
        unit[3] -= step * value
    return -math.log(max(probability if label else 1 - probability, 1e-12))


def save(state: dict) -> None:
    draft = MODEL.with_suffix(".draft")
    draft.write_text(json.dumps(state))
    draft.replace(MODEL)


def main() -> None:
    chance = random.Random(0)
    train, test = spirals(3000, chance), spirals(500, chance)
    start = [[chance.gauss(0, 1) for _ in range(3)] + [0.0] for _ in range(HIDDEN)]
    state = json.loads(MODEL.read_text()) if MODEL.exists() else {"epoch": 0, "weights": start}
    weights = state["weights"]
    print(f"Training on {len(train)} points from epoch {state['epoch'] + 1}")

    for epoch in range(state["epoch"] + 1, EPOCHS + 1):
        chance.shuffle(train)
        rate = 0.03 * (1 - (epoch - 1) / EPOCHS)
        loss = sum(learn(weights, point, rate) for point in train) / len(train)
        right = sum(round(predict(weights, x, y)[0]) == label for x, y, label in test)
        state = {"epoch": epoch, "accuracy": right / len(test), "weights": weights}
        with METRICS.open("a") as metrics:
            point = {"step": epoch, "loss": loss, "accuracy": state["accuracy"]}
            print(json.dumps(point), file=metrics)
        save(state)
        bar = "━" * (30 * epoch // EPOCHS)
        print(
            f"\repoch {epoch:3}/{EPOCHS} \033[36m{bar:30}\033[0m "
            f"loss {loss:.3f}  test accuracy {state['accuracy']:6.1%}",
            end="\n" if epoch in (1, 2, 5, EPOCHS) or epoch % 10 == 0 else "",
            flush=True,
        )
    print(f"\033[1;32mSaved {MODEL.name}\033[0m with test accuracy {state['accuracy']:.1%}")


if __name__ == "__main__":
    main()
