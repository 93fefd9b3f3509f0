from concurrent.futures import ThreadPoolExecutor
from queue import Empty

import pytest
from kombu import Connection

from portal.file_broker import Transport


@pytest.fixture
def channel(tmp_path):
    def connect():
        options = {"folder": str(tmp_path)}
        return Connection(transport=Transport, transport_options=options).channel()

    return connect


def test_each_message_reaches_one_reader_whole_while_others_are_being_written(channel):
    messages = [{"number": number, "padding": "x" * 200_000} for number in range(100)]

    def write():
        writer = channel()
        for message in messages:
            writer._put("fast", message)

    def read():
        reader, received = channel(), []
        while True:
            was_done = writing.done()
            try:
                received.append(reader._get("fast"))
            except Empty:
                if was_done:
                    return received

    with ThreadPoolExecutor(4) as pool:
        writing = pool.submit(write)
        readers = [pool.submit(read) for _ in range(3)]
    received = [message for reader in readers for message in reader.result()]
    assert sorted(received, key=lambda message: message["number"]) == messages


def test_an_empty_file_left_by_a_power_cut_is_passed_over(channel, tmp_path):
    channel()._put("fast", {"number": 1})
    (tmp_path / "fast" / "0").touch()
    assert channel()._get("fast") == {"number": 1}
    assert channel()._size("fast") == 0
