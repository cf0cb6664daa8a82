"""Holds SIGINT and SIGTERM back until a run can stop without loss."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn


class Interrupted(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + number


class Signals:
    """Notes the first signal. A second has its usual effect."""

    def __init__(self, farewell: Callable[[], str]) -> None:
        self.caught, self._farewell, self._at_once = 0, farewell, False

    def stop(self) -> NoReturn:
        """Act on the signal that was caught."""
        raise Interrupted(self._farewell(), self.caught)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """A stretch in which stopping loses nothing."""
        self._at_once = True
        try:
            if self.caught:
                self.stop()
            yield
        finally:
            self._at_once = False

    def note(self, number: int) -> None:
        """Take a signal."""
        self.caught = number
        if self._at_once:
            self.stop()


_CURRENT: ContextVar[Signals | None] = ContextVar("signals", default=None)


def pass_on(number: int) -> None:
    """Take a signal that another process of the run got. It never counts as a second."""
    if signals := _CURRENT.get():
        signals.note(number)


@contextmanager
def deferred_signals(
    farewell: Callable[[], str], on_signal: Callable[[], object] = lambda: None
) -> Iterator[Signals]:
    """Catch signals, if this is the main thread. `farewell` words the message for a stop."""
    signals, is_main = Signals(farewell), threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}

    def handle(number: int, _frame: object) -> None:
        signal.signal(number, usual[signal.Signals(number)])
        on_signal()
        signals.note(number)

    for number in usual:
        signal.signal(number, handle)
    token = _CURRENT.set(signals)
    try:
        yield signals
    finally:
        _CURRENT.reset(token)
        for number, handler in usual.items():
            signal.signal(number, handler)
