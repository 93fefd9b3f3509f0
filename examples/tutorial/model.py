"""A network with one hidden layer. To try one out: python model.py MODEL.json X Y"""

import json
import math
import sys
from pathlib import Path

Weights = list[list[float]]  # For each hidden unit: from x, from y, bias, and to the output.


def predict(weights: Weights, x: float, y: float) -> tuple[float, list[float]]:
    hidden = [math.tanh(wx * x + wy * y + bias) for wx, wy, bias, _ in weights]
    score = sum(unit[3] * value for unit, value in zip(weights, hidden, strict=True))
    return 0.5 + 0.5 * math.tanh(score / 2), hidden


def learn(weights: Weights, x: float, y: float, label: int, rate: float) -> None:
    probability, hidden = predict(weights, x, y)
    step = rate * (probability - label)
    for unit, value in zip(weights, hidden, strict=True):
        inner = step * unit[3] * (1 - value * value)
        unit[:] = unit[0] - inner * x, unit[1] - inner * y, unit[2] - inner, unit[3] - step * value


if __name__ == "__main__":
    chance, _ = predict(json.loads(Path(sys.argv[1]).read_text()), *map(float, sys.argv[2:]))
    print(f"{'inside' if chance > 0.5 else 'outside'} (the chance of inside is {chance:.0%})")
