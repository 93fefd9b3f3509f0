"""Chooses the cluster's ports, and keeps them from one start to the next."""

import json
import random
import socket
from pathlib import Path

# Below the kernel's range for outgoing connections, one of which could otherwise take a port
# while its daemon is still starting.
CANDIDATES = range(10000, 20000)


def choose_addresses(hosts: dict[str, str], record: Path) -> dict[str, str]:
    """Map each service's name to `host:port`, given its host."""
    earlier = json.loads(record.read_text()) if record.exists() else {}
    ports: dict[str, int] = {}
    for service, host in hosts.items():
        port = earlier.get(service)
        while port is None or port in ports.values() or not _is_free(host, port):
            port = random.SystemRandom().choice(CANDIDATES)
        ports[service] = port
    record.write_text(json.dumps(ports, indent=2))
    return {service: f"{hosts[service]}:{port}" for service, port in ports.items()}


def _is_free(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return False
    return True
