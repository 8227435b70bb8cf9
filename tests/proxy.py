"""A loopback TCP proxy that counts bytes, and can misbehave as real links do."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port, idle_timeout=None):
        self.up = self.down = self.connections = 0
        self._target, self._idle_timeout = target_port, idle_timeout
        self._open, self._silenced = set(), set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """End every open connection."""
        for end in list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """Swallow all that the open connections carry, without closing them."""
        self._silenced |= self._open

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.socket() as server:
            server.connect(("127.0.0.1", self._target))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections += 1
            self._open.add(client)
            while readable := select.select([client, server], [], [], self._idle_timeout)[0]:
                for source in readable:
                    if not (data := source.recv(2**16)):
                        return
                    if client not in self._silenced:
                        (server if source is client else client).sendall(data)
                    with self._lock:
                        self.up += len(data) * (source is client)
                        self.down += len(data) * (source is server)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
