"""Running a command's tiles on the Dask cluster that the user names."""

import threading
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import typer

from gpushift.cli.errors import complain

_SECONDS_TO_CONNECT = 10
_SECONDS_WITHOUT_WORKERS = 300  # Time for a cloud to replace a machine.
_SECONDS_BETWEEN_CHECKS = 1.0


@contextmanager
def connect_scheduler(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    if not address.strip():  # Dask would start a cluster.
        raise typer.BadParameter("give an address, such as tcp://10.0.0.5:8786", param_hint="--scheduler")
    import dask
    from distributed import Client

    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach a Dask scheduler at {address} ({error})") from error
    with client, dask.config.set(scheduler=client), _require_workers(client, address):
        yield


@contextmanager
def _require_workers(client: Any, address: str) -> Iterator[None]:
    """Dask would wait for a worker for ever, in silence. Closing the client ends that wait."""
    finished, gave_up = threading.Event(), threading.Event()

    def watch() -> None:
        idle_checks = 0
        with suppress(OSError, CancelledError):  # The work itself reports a lost scheduler.
            while idle_checks * _SECONDS_BETWEEN_CHECKS <= _SECONDS_WITHOUT_WORKERS:
                idle_checks = 0 if client.nthreads() else idle_checks + 1
                if idle_checks == 1:
                    wait = f"waiting up to {_SECONDS_WITHOUT_WORKERS} s for one"
                    complain(f"the scheduler at {address} has no workers: {wait}", "warning")
                if finished.wait(_SECONDS_BETWEEN_CHECKS):
                    return
            gave_up.set()
            client.close()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except (Exception, CancelledError) as error:
        if gave_up.is_set():
            cause = f"the scheduler at {address} had no workers for {_SECONDS_WITHOUT_WORKERS} s"
            raise TimeoutError(cause) from error
        raise
    finally:
        finished.set()
        watcher.join(_SECONDS_TO_CONNECT)


def use_own_threads() -> AbstractContextManager[object]:
    """Dask's own settings may name a cluster, which the user has not asked this command to use."""
    import dask

    from gpushift.backend.settings import worker_limit

    return dask.config.set(scheduler="threads", num_workers=worker_limit())
