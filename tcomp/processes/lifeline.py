"""Noticing that a process has died or been cut off, for which MPI may wait without end.

A time limit on an exchange could not tell a lost process from a slow one. So the processes form a ring of idle TCP
connections with keepalive probes. A node's kernel answers those however busy its process is, even if it is stopped.
"""

import atexit
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from tcomp.errors import OptionError
from tcomp.warning import warn_caller

TIMEOUT_VARIABLE = "TCOMP_LINK_TIMEOUT"
_USUAL_TIMEOUT, _LONGEST_TIMEOUT = 60, 86_400  # seconds
_PROBES = 5
_SECONDS_TO_CONNECT = 10
_LOOPBACK = "127.0.0.1"
_FAREWELL = b"."


def link_timeout(given: str | None) -> int:
    """Return the seconds of silence after which a node counts as lost, or 0 if none ever does."""
    if not given:
        return _USUAL_TIMEOUT
    if not given.isdecimal() or int(given) == 1 or int(given) > _LONGEST_TIMEOUT:
        raise OptionError(f"{TIMEOUT_VARIABLE} must be 0, or from 2 to {_LONGEST_TIMEOUT} seconds, not {given!r}")
    return int(given)


class Lifeline:
    """This process's connections to its two neighbours. If one is lost, `on_loss` is told why, on another thread."""

    def __init__(self, comm: Any, host: str, timeout: int, on_loss: Callable[[str], None]) -> None:
        """All processes of the communicator must call this. `host` is the name by which the others reach this one."""
        self._timeout, self._on_loss, self._connections = timeout, on_loss, list[socket.socket]()
        before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        hosts, password, port, problem = comm.allgather(host), secrets.token_bytes(16), 0, None
        called = answered = None
        with ExitStack() as stack:
            try:
                listener = stack.enter_context(socket.create_server((_LOOPBACK if hosts[before] == host else "", 0)))
                port = listener.getsockname()[1]
            except OSError as error:
                problem = f"process {comm.rank} on {host} cannot listen ({error})"
            their_port, their_password = comm.sendrecv((port, password), before, source=after)
            try:
                if their_port:
                    address = _LOOPBACK if hosts[after] == host else hosts[after], their_port
                    called = _call(address, their_password)
            except OSError as error:
                problem = f"{host} cannot connect to {hosts[after]} ({error})"
            try:
                if comm.sendrecv(bool(called), after, source=before):
                    answered = _answer(listener, password)
            except OSError as error:
                problem = f"{host} had no call from {hosts[before]} ({error})"
        # A host name may lead to something other than the neighbour, whose hanging up must not end the job.
        if not comm.sendrecv(bool(answered), before, source=after) and called:
            called.close()
            called = None
        for connection, neighbour in ((called, after), (answered, before)):
            if connection:
                self._watch(connection, f"process {neighbour} on {hosts[neighbour]}")
        atexit.register(self.close)
        if problems := [*filter(None, comm.gather(problem) or ())]:
            advice = f"so the job may hang if a link goes down; {TIMEOUT_VARIABLE}=0 accepts that"
            warn_caller(f"{problems[0]}, {advice}", RuntimeWarning)

    def close(self) -> None:
        """Tell the neighbours that this process is leaving by its own choice."""
        atexit.unregister(self.close)
        while self._connections:
            with suppress(OSError):
                self._connections.pop().sendall(_FAREWELL)

    def _watch(self, connection: socket.socket, neighbour: str) -> None:
        probes = min(_PROBES, self._timeout - 1)
        interval = self._timeout // (probes + 1)
        idle = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009  # macOS's name
        connection.setsockopt(socket.IPPROTO_TCP, idle, self._timeout - probes * interval)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, probes)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        connection.settimeout(None)
        self._connections.append(connection)
        threading.Thread(target=self._wait, args=(connection, neighbour), name="tcomp", daemon=True).start()

    def _wait(self, connection: socket.socket, neighbour: str) -> None:
        with connection:
            try:
                loss = None if connection.recv(1) == _FAREWELL else "has died"
            except ConnectionError:
                loss = "has died"
            except OSError:
                loss = f"has been out of reach for {self._timeout} seconds"
            if loss and connection in self._connections:
                self._on_loss(f"{neighbour} {loss}")


def _call(address: tuple[str, int], password: bytes) -> socket.socket:
    connection = socket.create_connection(address, _SECONDS_TO_CONNECT)
    connection.sendall(password)
    return connection


def _answer(listener: socket.socket, password: bytes) -> socket.socket:
    """Return the neighbour's connection, which has been made by now, and drop any other that came first."""
    listener.settimeout(_SECONDS_TO_CONNECT)
    while True:
        connection, _ = listener.accept()
        connection.settimeout(_SECONDS_TO_CONNECT)
        with suppress(OSError):
            if connection.recv(len(password)) == password:
                return connection
        connection.close()
