import random

import pytest

from jobs.models import Upload
from portal.accounts.services import new_token
from portal.cli import uploading
from tests.relay import Relay


@pytest.mark.django_db(transaction=True)
def test_the_uploader_carries_on_after_dropped_connections(
    live_server, owner, monkeypatch, tmp_path
):
    data = random.Random(1).randbytes(3_000_000)
    chunks = [data[start : start + 70_000] for start in range(0, len(data), 70_000)]
    monkeypatch.setattr(uploading, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(uploading, "PAUSES_SECONDS", [0.3] * 3)
    with Relay(live_server.thread.port, cuts=[1_500_000, 2_500_000]) as relay:
        monkeypatch.setenv("GPUYARD_URL", relay.url)
        monkeypatch.setenv("GPUYARD_TOKEN", new_token(owner))
        uri = uploading.upload(uploading.Content(tmp_path, "data.bin", lambda: iter(chunks)))
    assert Upload.objects.at(uri).path.read_bytes() == data
    assert not relay.cuts
    assert relay.sent < len(data) + 1_000_000
