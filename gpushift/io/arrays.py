"""NumPy's own file format."""

import numpy as np

from gpushift.io.files import FileError, PathLike, blaming


def mapped_array(path: PathLike) -> np.ndarray:
    """A .npy file's array, of which nothing is read yet, so that its size can be checked first."""
    with blaming(path, "is cut short, or holds Python objects", ValueError, EOFError, OSError):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.size == 0:
        raise FileError(path, f"the array is empty, with shape {array.shape}")
    if array.dtype.kind not in "biuf" and not array.dtype.names:
        raise FileError(path, f"the array holds {array.dtype}, not real numbers")
    return np.asarray(array)
