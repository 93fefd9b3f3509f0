"""Ports, and the variables through which PyTorch, TensorFlow and JAX processes find each other."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

from jobs.runner.host import LaunchError
from jobs.runner.scripts import imports_in

# Below Linux's ephemeral range, so that no outgoing connection takes a port before the command
# has imported its framework and bound it.
PORTS = range(20000, 29400)
TENSORFLOW_ROLES = ("chief", "worker", "ps", "evaluator")

_claims: list[socket.socket] = []


def claim_address(host: str) -> str:
    """This task's host and three free ports, as one word: `host,torch,tensorflow,jax`."""
    return ",".join([host, *(str(_claim_port()) for _ in range(3))])


def _claim_port() -> int:
    for _ in range(500):
        port = PORTS[int.from_bytes(os.urandom(4), "big") % len(PORTS)]
        # The command has to bind the port itself. An abstract socket named after it keeps every
        # other runner on this machine away, and vanishes with this process.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0gpuyard-port-{port}")
            with socket.socket() as trial:
                trial.bind(("", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise LaunchError(f"No port between {PORTS[0]} and {PORTS[-1]} is free on this node.")


def processes_of(task: dict[str, Any]) -> int:
    """How many a launcher starts in it."""
    return max(1, int(task["device_counts"].get("gpu", 0)))


def variables(
    tasks: list[dict[str, Any]], index: int, addresses: list[str], work: str
) -> dict[str, str]:
    """Workers come first among the tasks, so task 0 is rank 0."""
    peers: dict[str, list[str]] = {}
    for task, address in zip(tasks, addresses):
        host, _, port, _ = address.split(",")
        peers.setdefault(task["role"], []).append(f"{host}:{port}")
    master, torch_port, _, jax_port = addresses[0].split(",")
    role, rank = tasks[index]["role"], tasks[index]["rank"]

    tensorflow: dict[str, Any] = {"cluster": {r: peers[r] for r in TENSORFLOW_ROLES if r in peers}}
    if role in TENSORFLOW_ROLES:
        tensorflow["task"] = {"type": role, "index": rank}
    found = {
        "GPUYARD_ROLE": role,
        "GPUYARD_ROLE_RANK": rank,
        "GPUYARD_PEERS": json.dumps(peers),
        "TF_CONFIG": json.dumps(tensorflow),
        "MASTER_ADDR": master,
        "MASTER_PORT": torch_port,
        "WORLD_SIZE": len(peers["worker"]),
    }
    if role == "worker":
        workers, processes = len(peers["worker"]), processes_of(tasks[index])
        found.update(
            RANK=rank,
            NODE_RANK=rank,
            PET_NNODES=workers,
            PET_NODE_RANK=rank,
            PET_NPROC_PER_NODE=processes,
            PET_MASTER_ADDR=master,
            PET_MASTER_PORT=torch_port,
            JAX_COORDINATOR_ADDRESS=f"{master}:{jax_port}",
        )
        if workers > 1:
            found["PL_TRAINER_NUM_NODES"] = workers  # Or Lightning would train on each one alone.
        # To Lightning, this says that a launcher has started the process for each GPU already.
        if processes == 1 or (workers > 1 and _needs_local_rank(work)):
            found["LOCAL_RANK"] = 0
        # `accelerate launch` gives torchrun port 29500 in every job. Each of these overrules it.
        if processes > 1 and workers > 1:
            found["PET_RDZV_ENDPOINT"] = f"{master}:{torch_port}"
        elif processes > 1:
            found.update(PET_STANDALONE=1, PET_LOCAL_ADDR=master)
        if master.startswith("127."):
            found["JAX_COORDINATOR_BIND_ADDRESS"] = f"{master}:{jax_port}"
    return {name: str(value) for name, value in found.items()}


def _needs_local_rank(work: str) -> bool:
    """Without it, Trainer and accelerate would train a model of its own on each worker."""
    imports = imports_in(work)
    has_lightning = any("lightning" in name for name in imports)
    return bool(imports & {"transformers", "accelerate", "trl"}) and not has_lightning
