"""Diagnosis, curves and the archive at full size: python -m tests.benchmarks.results"""

import tempfile
import time

from tests.running_portal import Portal
from tests.support import wait_for

ERROR = "echo 'torch.OutOfMemoryError: CUDA out of memory.'"
LINE = "epoch 3 step 1200/5000 loss 0.4312 lr 3.0e-04 grad_norm 1.27 memory 31.2 GiB 812 tokens/s"
ALPHABET = "the quick brown fox jumps over the lazy dog (_<[:/-.]) 0123456789"
FLOOD = f"head -c 2G < <(yes '{LINE}')"
LOGS = {
    "2 GiB, the error last": f"{FLOOD}; echo; {ERROR}",
    "2 GiB, the error first": f"{ERROR}; {FLOOD}",
    "The same, with every letter in use": f"{ERROR}; head -c 2G < <(yes '{LINE} {ALPHABET}')",
}
POINTS = """python -c '
import json, os
with open(os.environ["GPUYARD_OUTPUT_DIR"] + "/draft", "w") as file:
    for step in range(1_000_000):
        loss = 9 if step == 654_321 else 1 / (1 + step)
        print(json.dumps({"step": step, "loss": loss}), file=file)
'
cd "$GPUYARD_OUTPUT_DIR"; truncate -s 5G weights.pt; mv draft metrics.jsonl"""


def measure(portal, label, condition):
    services, peak, start = portal.services(), 0, time.monotonic()

    def use():
        alive = [each for each in services if each.is_running()]
        return sum(each.memory_info().rss for each in alive), sum(
            sum(each.cpu_times()[:2]) for each in alive
        )

    def sample():
        nonlocal peak
        peak = max(peak, use()[0])
        return condition()

    memory, cpu = use()
    result = wait_for(sample, 300)
    print(
        f"{label}: {time.monotonic() - start:.2f} s, {use()[1] - cpu:.1f} s of CPU, "
        f"{(max(peak, use()[0]) - memory) >> 20} MiB more memory"
    )
    return result


def main(portal):
    api = portal.add_user("ana")
    for label, command in LOGS.items():
        job = api.submit(f"{command}; exit 1")

        def listed():
            return api.get("jobs/").json()["results"][0]

        wait_for(lambda: listed()["ended_at"], 300)
        assert measure(portal, label, lambda: listed()["diagnosis"])["rule"] == "cuda_out_of_memory"
        (portal.attempt_folder(job) / "tasks/0/log").unlink()

    api.wait(job := api.submit(POINTS), "succeeded")
    route = f"jobs/{job}/metrics/"
    measure(portal, "Reading a million points", lambda: api.get(route, points=0).json()["final"])
    (loss,) = measure(portal, "Their curve", lambda: api.get(route, points=4000).json()["results"])
    assert loss["values"][loss["steps"].index(654_321)] == 9

    def download():
        archive = api.request("GET", f"jobs/{job}/archive/", stream=True)
        return sum(map(len, archive.iter_content(1 << 20)))

    assert measure(portal, "A 5 GiB archive", download) > 5 << 30


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Portal(folder) as running:
        main(running)
