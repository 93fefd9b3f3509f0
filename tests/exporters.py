"""Stand-in exporters on loopback, and a real Prometheus to scrape them."""

import json
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.support import free_port, require, wait_for

USER, PASSWORD = "reader", "a long password"
HASHED = "$2b$04$TiNC.9Sef5ucidw66LUpyOslrVX3Tc7rZWNdKhZFeyQunC/8457Ye"  # By bcrypt.


def uuid_of(host, index):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{host}')}"


def dcgm(host, index, use=0, used=0, also=(), **labels):
    """A card's series as dcgm-exporter 3 gives them: each a name, labels and a value."""
    labels = {
        "gpu": str(index),
        "UUID": uuid_of(host, index),
        "device": f"nvidia{index}",
        "modelName": "NVIDIA H100 80GB HBM3",
        "Hostname": host,
    } | labels
    values = {"GPU_UTIL": use, "FB_USED": used, "FB_FREE": 81000 - used, "FB_RESERVED": 559}
    values |= {"GPU_TEMP": 40, "POWER_USAGE": 70.5, "XID_ERRORS": 0, **dict(also)}
    return [(f"DCGM_FI_DEV_{name}", labels, v) for name, v in values.items() if v is not None]


def line(name, labels, value):
    pairs = ",".join(
        f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items()
    )
    return f"{name}{{{pairs}}} {value}"


def page(*cards):
    series = sorted((each for card in cards for each in card), key=lambda each: each[0])
    return "".join(f"{line(*each)}\n" for each in series).encode()


class Exporter(ThreadingHTTPServer):
    """`answer` is a page, or a function that is given the request's handler. It may be changed."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.asked, self.closing = answer, [], threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        with suppress(OSError):
            answer = self.server.answer
            answer(self) if callable(answer) else self.reply(answer)

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/plain", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *words):
        pass


def hanging(handler):
    handler.server.closing.wait()


def as_pod(exporter, pod, node, job="gpu-operator", **settings):
    """A scrape job that relabels as the Prometheus operator does for a pod that it found."""
    found = {"__meta_pod": pod, "__meta_namespace": "gpu-operator", "__meta_node": node}
    rules = [{"source_labels": [name], "target_label": name[7:]} for name in found]
    targets = [{"targets": [exporter.address], "labels": found}]
    return {"job_name": job, "static_configs": targets, "relabel_configs": rules, **settings}


@contextmanager
def prometheus(folder, jobs=(), past=()):
    """Gives its address, which has a path, and asks for USER and PASSWORD.

    `past` has pairs of a Unix time and the series that were scraped then, oldest first.
    """
    require("prometheus", "promtool")
    settings = {"global": {"scrape_interval": "250ms"}, "scrape_configs": list(jobs)}
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    (folder / "web.yml").write_text(json.dumps({"basic_auth_users": {USER: HASHED}}))
    if lines := [f"{line(*each)} {moment}\n" for moment, series in past for each in series]:
        (folder / "past").write_text("".join(lines) + "# EOF\n")
        making = "promtool tsdb create-blocks-from --max-block-duration=1000h openmetrics past data"
        subprocess.run(making.split(), cwd=folder, check=True, capture_output=True)
    listen = f"127.0.0.1:{free_port()}"
    url = f"http://{listen}/metrics-store"
    options = ["--config.file=prometheus.yml", "--web.config.file=web.yml"]
    options += [f"--web.listen-address={listen}", f"--web.external-url={url}"]
    options += ["--storage.tsdb.path=data", "--storage.tsdb.retention.time=1y"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(["prometheus", *options], cwd=folder, stderr=log) as server,
    ):

        def is_ready():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(requests.ConnectionError):
                return requests.get(f"{url}/-/ready", auth=(USER, PASSWORD), timeout=30).ok

        try:
            wait_for(is_ready, 60)
            yield url
        finally:
            server.kill()
