"""Indexing by arrays, at the speed of each library's quickest call."""

from gpushift.backend.arrays import dtype_name, namespace
from gpushift.backend.libraries import Array, is_tensor


def gather(array: Array, *indices: Array) -> Array:
    """`array[indices]`, for one array of non-negative indices an axis. They broadcast: put the largest last.

    Torch's own indexing takes four times as long as `index_select`, and refuses uint16 on a GPU.
    """
    if not is_tensor(array):
        return array[indices]
    if dtype_name(array) == "uint16":
        return gather(array.view(namespace(array).int16), *indices).view(array.dtype)
    strides = array.stride()
    extent = 1 + sum((length - 1) * stride for length, stride in zip(array.shape, strides, strict=True))
    first, *others = (i if stride == 1 else i * stride for i, stride in zip(indices, strides, strict=True))
    offsets = sum(others, first)
    return array.as_strided((extent,), (1,)).index_select(0, offsets.reshape(-1)).view(offsets.shape)
