"""A ring of one process, which is its own neighbour over the loopback."""

import queue
import socket
import threading
from types import SimpleNamespace

import pytest

import tcomp
from tcomp.processes import lifeline
from tcomp.processes.lifeline import Lifeline, link_timeout

RING = SimpleNamespace(rank=0, size=1, sendrecv=lambda thing, *_, **__: thing)
RING.allgather = RING.gather = lambda thing: [thing]


def test_a_connection_that_ends_without_a_farewell_is_a_death():
    losses = queue.Queue()
    line = Lifeline(RING, "here", 60, losses.put)
    line._connections[0].shutdown(socket.SHUT_WR)
    assert losses.get(timeout=60) == "process 0 on here has died"
    line.close()


def test_a_farewell_is_no_loss():
    losses, earlier = [], set(threading.enumerate())
    line = Lifeline(RING, "here", 60, losses.append)
    watchers = set(threading.enumerate()) - earlier
    line._connections.pop().sendall(lifeline._FAREWELL)  # One end leaves, and the other is still watched.
    for watcher in watchers:
        watcher.join(60)
    line.close()
    assert len(watchers) == 2 and not any(map(threading.Thread.is_alive, watchers)) and not losses


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="names Linux's options")
@pytest.mark.parametrize("timeout", [2, 7, 60, 86_400])
def test_the_probes_give_up_at_the_timeout(timeout):
    line = Lifeline(RING, "here", timeout, print)
    for connection in line._connections:
        names = socket.TCP_KEEPIDLE, socket.TCP_KEEPCNT, socket.TCP_KEEPINTVL
        idle, probes, interval = (connection.getsockopt(socket.IPPROTO_TCP, name) for name in names)
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) and idle + probes * interval == timeout
    line.close()


def test_a_stranger_is_not_taken_for_the_neighbour():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stranger, neighbour = (lifeline._call(listener.getsockname(), word) for word in (b"wrong", b"right"))
        with stranger, neighbour, lifeline._answer(listener, b"right") as answered:
            assert answered.getpeername() == neighbour.getsockname()


def test_a_job_goes_on_with_a_warning_where_it_cannot_connect(monkeypatch):
    def refuse(*_):
        raise ConnectionRefusedError("refused")

    monkeypatch.setattr(socket, "create_connection", refuse)
    with pytest.warns(RuntimeWarning, match=r"cannot connect to here \(refused\), so the job may hang"):
        Lifeline(RING, "here", 60, print).close()


def test_a_call_that_the_neighbour_never_got_is_not_watched(monkeypatch):
    monkeypatch.setattr(lifeline, "_SECONDS_TO_CONNECT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        monkeypatch.setattr(lifeline, "_call", lambda *_: socket.create_connection(elsewhere.getsockname()))
        with pytest.warns(RuntimeWarning, match="had no call"):
            assert not Lifeline(RING, "here", 60, print)._connections


@pytest.mark.parametrize("given", ["1", "-5", "soon", "2.5", "86401"])
def test_a_bad_timeout_is_refused(given):
    with pytest.raises(tcomp.TcompError, match="TCOMP_LINK_TIMEOUT must be"):
        link_timeout(given)
