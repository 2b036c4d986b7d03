"""The signals that end a run: Ctrl-C, a termination, and the loss of the terminal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def get_exit_status(kind: int) -> int:
    """The status that shells give a program that this signal ends."""
    return 128 + kind


def raise_interrupt(kind: signal.Signals) -> None:
    raise KeyboardInterrupt(kind)


@contextmanager
def handle_signals(handler: Callable[[signal.Signals], object]) -> Iterator[None]:
    """Call `handler` on each of the signals. One that is ignored, as SIGHUP is under nohup, stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    kinds = [kind for kind in _SIGNALS if is_main and signal.getsignal(kind) != signal.SIG_IGN]
    before = {kind: signal.signal(kind, lambda number, _: handler(signal.Signals(number))) for kind in kinds}
    try:
        yield
    finally:
        for kind, old in before.items():
            signal.signal(kind, old)
