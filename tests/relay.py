"""A loopback relay in front of an HTTP server: it counts, delays, limits the rate, and can fail.

Run as `python -m tests.relay PORT TARGET_PORT`, it stands in for the link to a cloud store.
"""

import re
import socket
import struct
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import unquote

# What a cloud store takes to begin a reply, and what it gives each connection.
CLOUD_DELAY, CLOUD_RATE = 0.04, 80e6
FAULTS = ("503", "reset", "short", "stall")

_REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n")
_RANGE = re.compile(rb"\r\nrange: *bytes=(\S+)", re.I)
_UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclass
class Request:
    method: str
    path: str  # with its query
    range: str | None
    reply_bytes: int = 0  # with the headers
    fault: str | None = None


class Relay:
    """Forwards to a port of 127.0.0.1. Clients send one request at a time on a connection.

    `interfere` is called with each request before it is forwarded, and may return one of FAULTS.
    """

    def __init__(self, target_port, *, port=0, delay=0.0, rate=None):
        self.requests = []
        self.interfere = lambda request: None
        self.most_at_once = 0
        self.delay, self.rate = delay, rate
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", port), backlog=512)
        self._sockets, self._waiting = {self._listener}, set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def serve(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._connection, args=[client], daemon=True).start()

    def close(self):
        for each in list(self._sockets):
            _shut(each)

    def _connection(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._sockets |= {client, server}
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sent = []
            replies = threading.Thread(target=self._replies, args=[server, client, sent])
            replies.daemon = True
            replies.start()
            try:
                self._requests(client, server, sent)
            finally:
                _shut(server)
                self._sockets -= {client, server}

    def _requests(self, client, server, sent):
        while data := client.recv(1 << 20):
            if line := _REQUEST_LINE.match(data):
                span = _RANGE.search(data.partition(b"\r\n\r\n")[0])
                request = Request(line[1].decode(), unquote(line[2]), span and span[1].decode())
                self.requests.append(request)
                request.fault = self.interfere(request)
                sent[:] = [request]
            fault = sent[0].fault if sent else None
            if fault == "503":
                client.sendall(_UNAVAILABLE)
                return
            if fault == "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            if fault != "stall":
                server.sendall(data)

    def _replies(self, server, client, sent):
        buffer, begun = memoryview(bytearray(1 << 20)), 0.0
        with suppress(OSError):
            while size := server.recv_into(buffer):
                request = sent[0]
                if not request.reply_bytes:
                    self._wait(request)
                    begun = time.monotonic()
                if request.fault == "short":
                    client.sendall(_cut_short(bytes(buffer[:size])))
                    break
                request.reply_bytes += size
                if self.rate:
                    time.sleep(max(begun + request.reply_bytes / self.rate - time.monotonic(), 0))
                client.sendall(buffer[:size])
        _shut(client)

    def _wait(self, request):
        self._waiting.add(id(request))
        self.most_at_once = max(self.most_at_once, len(self._waiting))
        time.sleep(self.delay)
        self._waiting.discard(id(request))


def _cut_short(reply):
    head, blank_line, body = reply.partition(b"\r\n\r\n")
    return head + blank_line + body[: len(body) // 2]


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def relayed(url, **link):
    """Yields a running Relay in front of the loopback server at `url`."""
    host, port = url.removeprefix("http://").split(":")
    assert host == "127.0.0.1"
    relay = Relay(int(port), **link)
    threading.Thread(target=relay.serve, daemon=True).start()
    try:
        yield relay
    finally:
        relay.close()


if __name__ == "__main__":
    port, target_port = map(int, sys.argv[1:])
    Relay(target_port, port=port, delay=CLOUD_DELAY, rate=CLOUD_RATE).serve()
