"""One Gaussian mean-shift step for batches of tensors, with gradients.

exp(−|x − y|²/2) is exp(x·y − |y|²/2) times a factor that cancels, so the step is softmax attention,
and torch's fused kernels take it and its gradient without an n-by-n array.
"""

import sys

from gpushift.backend.arrays import cast, widest_float
from gpushift.backend.libraries import Array

_WIDTH_STEP = 8  # The fused kernels want queries, keys and values of one width, a multiple of this.
_MOST_ERROR = 1e-2  # In the logarithm of a point's pull.


def gaussian_means(queries: Array, points: Array, weights: Array | None, bandwidth: Array | float) -> Array:
    """The mean of the (batch, n, d) points about each query. Centre both on the data first."""
    torch, (axes, dtype) = sys.modules["torch"], (points.shape[-1], points.dtype)
    functional, keys = torch.nn.functional, points / bandwidth
    if float(keys.detach().square().sum(-1).max()) * torch.finfo(dtype).eps > _MOST_ERROR:  # synchronize
        queries, points = cast(queries, widest_float(points)), cast(points, widest_float(points))
        keys = points / bandwidth
    bias = keys.square().sum(-1, keepdim=True) / -2
    if weights is not None:
        weights = cast(weights, keys.dtype)[..., None]
        bias = bias + torch.where(weights > 0, weights.clamp_min(torch.finfo(keys.dtype).tiny).log(), -1e30)
    lifted = (
        torch.cat([queries / bandwidth, torch.ones_like(queries[..., :1])], -1),
        torch.cat([keys, bias], -1),
        points,
    )
    width = -(-(axes + 1) // _WIDTH_STEP) * _WIDTH_STEP
    heads = [functional.pad(part, (0, width - part.shape[-1]))[:, None] for part in lifted]
    with torch.autocast(points.device.type, enabled=False):  # Half precision would swamp the distances.
        return cast(functional.scaled_dot_product_attention(*heads, scale=1.0)[:, 0, :, :axes], dtype)
