"""Holds the port of a private Ray's dashboard, and starts the dashboard for its first visitor.

It takes seconds and 300 MB, and most runs are never looked at there.
"""

import contextlib
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

import psutil

from greenroom.placement.reaper import kill_trees

HOST, FIRST_PORT, PORTS = "127.0.0.1", 8265, 50
SECONDS_BETWEEN_POLLS = 0.05


class Door(socketserver.ThreadingTCPServer):
    """Relays each connection to the dashboard, which listens on a port of its own."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, port: int, start: Callable[[int], psutil.Popen]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._process: psutil.Popen | None = None
        self._port, self._is_closed = 0, False
        super().__init__((HOST, port), socketserver.BaseRequestHandler)

    def finish_request(self, visitor: socket.socket, _: object) -> None:  # type: ignore[override]
        with contextlib.suppress(OSError), self._connection() as dashboard:
            asking = threading.Thread(target=_pour, args=(visitor, dashboard), daemon=True)
            asking.start()
            _pour(dashboard, visitor)
            asking.join()

    def server_close(self) -> None:
        super().server_close()
        with self._lock:
            self._is_closed = True
        if process := self._process:
            kill_trees([process])
            process.wait()

    def _connection(self) -> socket.socket:
        with self._lock:
            if not self._is_closed and not (self._process and self._process.poll() is None):
                with socket.create_server((HOST, 0)) as free:
                    self._port = free.getsockname()[1]
                self._process = self._start(self._port)
            process, port = self._process, self._port
        while process and process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection((HOST, port))
            time.sleep(SECONDS_BETWEEN_POLLS)
        raise ConnectionRefusedError


@contextlib.contextmanager
def on_demand(command: list[str], environment: dict[str, str], watch: Callable[[int], None]) -> Iterator[str]:
    """Yields the address. `watch` is told the id of any process that starts."""

    def start(port: int) -> psutil.Popen:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = psutil.Popen([*command, f"--port={port}"], env=environment, start_new_session=True, **quiet)
        watch(process.pid)
        return process

    with _first_free_door(start) as door:
        threading.Thread(target=door.serve_forever, args=(SECONDS_BETWEEN_POLLS,), daemon=True).start()
        try:
            yield f"http://{HOST}:{door.server_address[1]}"
        finally:
            door.shutdown()


def _first_free_door(start: Callable[[int], psutil.Popen]) -> Door:
    for port in range(FIRST_PORT, FIRST_PORT + PORTS):
        with contextlib.suppress(OSError):
            return Door(port, start)
    return Door(0, start)


def _pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
