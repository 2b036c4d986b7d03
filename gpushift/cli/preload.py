"""Importing a job's libraries while its input is read."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

_MIN_FILE_BYTES = 2**24  # A smaller file is read before the first import ends.
_SWITCH_SECONDS = 2e-4  # The reader needs the GIL briefly between blocks. By default it would wait 5 ms.


@contextmanager
def preload_modules(source: str, *modules: str) -> Iterator[None]:
    """Import on another thread during the block. Arrow reads without the GIL, so both make headway."""

    def load() -> None:
        for module in modules:
            with suppress(Exception):  # The job's own import will report it.
                import_module(module)

    if not os.path.isfile(source) or os.path.getsize(source) < _MIN_FILE_BYTES:
        yield
        return
    thread, interval = threading.Thread(target=load), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        sys.setswitchinterval(interval)
