"""A first SIGTERM or Ctrl-C asks the work to stop; a second one ends the process."""

import signal
import threading


def stop_on_signal() -> threading.Event:
    stop, signals = threading.Event(), (signal.SIGTERM, signal.SIGINT)

    def ask_to_stop(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()  # the interrupted code may hold the event's lock

    for number in signals:
        signal.signal(number, ask_to_stop)
    return stop
