"""A way to a server on loopback that drops connections, as a bad network does."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Each of `cuts` is a count of bytes from clients, at which a connection is dropped."""

    daemon_threads = True

    def __init__(self, port, cuts):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.cuts, self.sent = port, list(cuts), 0
        self.refuses_pieces_after_cuts = False
        self.drops_answer_to = None  # Once, to the request that starts like this.
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.port)) as server:
            is_unheard = False
            while ready := select.select([client, server], [], [], 60)[0]:
                if not (data := ready[0].recv(1 << 14)):
                    return
                if ready[0] is server:
                    if is_unheard:
                        return
                    client.sendall(data)
                    continue
                if data.startswith(b"PATCH") and relay.refuses_pieces_after_cuts and not relay.cuts:
                    return
                if relay.drops_answer_to and data.startswith(relay.drops_answer_to):
                    is_unheard, relay.drops_answer_to = True, None
                server.sendall(data)
                relay.sent += len(data)
                if relay.cuts and relay.sent >= relay.cuts[0]:
                    relay.cuts.pop(0)
                    return
