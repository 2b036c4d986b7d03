"""One Gaussian mean-shift step for batches of tensors, with gradients.

exp(−|x − y|²/2) is exp(x·y − |y|²/2) times a factor that cancels, so the step is softmax attention,
and torch's fused kernels take it and its gradient without an n-by-n array.
"""

from functools import partial

from gpushift.backend.arrays import cast, widest_float
from gpushift.backend.libraries import Array, library

_WIDTH_STEP = 8  # The fused kernels want queries, keys and values of one width, a multiple of this.
_MAX_ERROR = 1e-2  # In the logarithm of a point's attention weight. Beyond it, float64 is used.
_TILE = 1 << 24  # Attention weights held at a time.
_LOG_ZERO = -1e30  # Finite, so that its gradient is not NaN.


def gaussian_means(queries: Array, points: Array, weights: Array, bandwidth: Array | float) -> Array:
    """The mean of the (batch, n, d) points about each query. Center both on the data first."""
    import torch

    axes, dtype = points.shape[-1], points.dtype
    extent = float((points / bandwidth).detach().square().sum(-1).max())  # synchronize
    if extent * torch.finfo(dtype).eps > _MAX_ERROR:
        queries, points = cast(queries, widest_float(points)), cast(points, widest_float(points))
    keys, weights = points / bandwidth, cast(weights, points.dtype)[..., None]
    logs = torch.where(weights > 0, weights.clamp_min(torch.finfo(keys.dtype).tiny).log(), _LOG_ZERO)
    keys = torch.cat([keys, logs - keys.square().sum(-1, keepdim=True) / 2], -1)
    queries = torch.cat([queries / bandwidth, torch.ones_like(queries[..., :1])], -1)
    width = -(-(axes + 1) // _WIDTH_STEP) * _WIDTH_STEP
    heads = [
        torch.nn.functional.pad(part, (0, width - part.shape[-1]))[:, None]
        for part in (queries, keys, points)
    ]
    with torch.autocast(points.device.type, enabled=False):  # Half precision would swamp the distances.
        return cast(_attend(*heads)[:, 0, :, :axes], dtype)


def _attend(queries: Array, keys: Array, values: Array) -> Array:
    import torch
    from torch.utils.checkpoint import checkpoint

    attend = partial(torch.nn.functional.scaled_dot_product_attention, scale=1.0)
    hardware = library(keys).hardware(keys)
    if hardware == "cpu" or (hardware == "cuda" and keys.dtype == torch.float32):
        return attend(queries, keys, values)
    # There is no fused kernel here, so the weights are made by tiles, and again for the gradient.
    tiles = queries.split(max(1, _TILE // keys[..., 0].numel()), dim=2)
    return torch.cat([checkpoint(attend, tile, keys, values, use_reentrant=False) for tile in tiles], dim=2)
