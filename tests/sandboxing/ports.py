"""Chooses the cluster's ports, and keeps them from one start to the next."""

import json
import random
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# Below the kernel's range for outgoing connections, one of which could otherwise take a port
# while its daemon is still starting.
CANDIDATES = range(10000, 20000)


@contextmanager
def claimed_addresses(hosts: dict[str, str], record: Path) -> Iterator[dict[str, str]]:
    """Map each service's name to `host:port`, given its host.

    Meanwhile no other sandbox takes one of them, even while its daemon is starting or dead.
    """
    earlier = json.loads(record.read_text()) if record.exists() else {}
    ports: dict[str, int] = {}
    with ExitStack() as claims:
        for service, host in hosts.items():
            claim, port = claims.enter_context(socket.socket(socket.AF_UNIX)), earlier.get(service)
            while port is None or not _take(claim, host, port):
                port = random.SystemRandom().choice(CANDIDATES)
            ports[service] = port
        record.write_text(json.dumps(ports, indent=2))
        yield {service: f"{hosts[service]}:{port}" for service, port in ports.items()}


def _take(claim: socket.socket, host: str, port: int) -> bool:
    try:
        socket.create_server((host, port)).close()
        claim.bind(f"\0gpuyard-sandbox-{port}")  # An abstract name, which ends with its socket.
    except OSError:
        return False
    return True
