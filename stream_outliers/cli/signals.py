"""A first SIGTERM or Ctrl-C asks the work to stop; a second one, or the end of its time, ends the process."""

import logging
import os
import signal
import socket
import threading

logger = logging.getLogger(__name__)

STOP_SECONDS = 25.0  # Kubernetes allows 30 by default
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def stop_on_signal(seconds: float = STOP_SECONDS) -> threading.Event:
    """A handler would wait for the main thread, which may sit in a client's call, so a thread hears the signals."""
    stop, (heard, wakeup) = threading.Event(), socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach())
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_listen, args=(heard, stop, seconds), name="signals", daemon=True).start()
    return stop


def _listen(heard: socket.socket, stop: threading.Event, seconds: float) -> None:
    _next_signal(heard)
    stop.set()
    signal.alarm(int(seconds) + 3)  # for when this thread cannot run, as in the interpreter's own shutdown
    heard.settimeout(seconds)
    try:
        os._exit(128 + _next_signal(heard))
    except TimeoutError:
        logger.error("gave up saving after %g s; the next start goes on from the last checkpoint", seconds)
        os._exit(1)


def _next_signal(heard: socket.socket) -> int:
    while (number := heard.recv(1)[0]) not in _SIGNALS:
        pass
    return number
