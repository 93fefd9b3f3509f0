"""Writes points of a square, each marked by whether it lies within a circle."""

import json
import math
import random
from pathlib import Path

chance = random.Random(0)
Path("data").mkdir(exist_ok=True)
for name, count in (("train", 400), ("validation", 200)):
    points = [(chance.uniform(-1, 1), chance.uniform(-1, 1)) for _ in range(count)]
    marked = [(x, y, int(math.hypot(x, y) < 0.8)) for x, y in points]
    Path("data", f"{name}.json").write_text(json.dumps(marked))
    print(f"Wrote {count} points to data/{name}.json")
