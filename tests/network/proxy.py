"""A TCP proxy that a test can stall and restart."""

import contextlib
import selectors
import socket
import struct
import threading

import hosts


class Proxy(contextlib.AbstractContextManager):
    """Listens on an address of one host, and passes each connection on to a target.

    With `far_host` it is a tunnel: it dials from there, and keeps the client's address and port.
    """

    def __init__(self, host, address, target, far_host=None):
        self.host, self.address, self.target, self.far_host = host, address, target, far_host
        self.resets = False  # each new connection
        self.swallows = False  # what it reads, which its kernel has acknowledged by then
        self.start()

    def start(self):
        with hosts.visit(self.host):
            self._listener = socket.create_server(self.address)
        self._sockets = selectors.DefaultSelector()
        self._sockets.register(self._listener, selectors.EVENT_READ)
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self, reset=True):
        """Ends every connection, and refuses new ones."""
        self._stopping = True
        self._thread.join()
        for key in list(self._sockets.get_map().values()):
            _close(key.fileobj, reset)
        self._sockets.close()

    def __exit__(self, *_):
        self.stop()

    def _serve(self):
        while not self._stopping:
            for key, _ in self._sockets.select(0.01):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj.fileno() >= 0:
                    self._pass_on(key.fileobj, key.data)

    def _accept(self):
        client, source = self._listener.accept()
        if self.resets:
            _close(client, reset=True)
            return
        with hosts.visit(self.host if self.far_host is None else self.far_host):
            server = socket.socket()
        try:
            server.settimeout(1)
            if self.far_host is not None:
                server.bind(source)
            server.connect(self.target)
        except OSError:
            client.close()
            server.close()
            return
        for one, other in ((client, server), (server, client)):
            one.settimeout(5)
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.register(one, selectors.EVENT_READ, other)

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError):
            if data := source.recv(1 << 16):
                if not self.swallows:
                    target.sendall(data)
                return
        for end in (source, target):
            self._sockets.unregister(end)
            end.close()


def _close(connection, reset):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    connection.close()
