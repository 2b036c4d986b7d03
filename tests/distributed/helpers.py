"""Arrays that tell when they are read."""

import dask.array as da


def unreadable(shape, chunks, dtype):
    def fail(block):
        raise AssertionError("a chunk was computed")

    blank = da.zeros(shape, chunks=chunks, dtype=dtype)
    return blank.map_blocks(fail, meta=blank._meta)


def task_count(array):
    return len(array.__dask_graph__())


def counted(array):
    """The array, and a list that grows with each chunk that is computed in this process."""
    reads = []
    return array.map_blocks(lambda block: reads.append(block.shape) or block, meta=array._meta), reads
