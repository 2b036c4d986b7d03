from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("dask") else ["test_*.py"]


@pytest.fixture(autouse=True)
def one_task_at_a_time():
    import dask

    with dask.config.set(scheduler="synchronous"):
        yield
