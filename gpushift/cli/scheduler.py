"""Running a command's tiles on the Dask cluster that the user names."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import typer

from gpushift.cli.errors import complain

_SECONDS_TO_CONNECT = 10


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
    with client, dask.config.set(scheduler=client):
        if not client.nthreads():
            complain(f"the scheduler at {address} has no workers yet: waiting for one", "warning")
        yield


def use_own_threads() -> AbstractContextManager[object]:
    """Dask's own settings may name a cluster, which the user has not asked this command to use."""
    import dask

    from gpushift.backend.settings import worker_limit

    return dask.config.set(scheduler="threads", num_workers=worker_limit())
