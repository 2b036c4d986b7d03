"""A set of points made ready for distance queries: by a tree, matrix products or plain differences."""

from gpushift.backend.dispatch import op
from gpushift.backend.libraries import Array
from gpushift.ops.spatial_index import portable
from gpushift.ops.spatial_index.portable import Cloud

spatial_order = op(portable.spatial_order)
plant = op(portable.plant)


def make_cloud(
    points: Array,
    weights: Array | None = None,
    *,
    scale: float | None = None,
    curvature: int = 0,
    sharpness: Array | None = None,
    payload: Array | None = None,
    rough: bool = False,
    queries: float = float("inf"),
) -> Cloud:
    """Index points of the device's widest float type. See `Cloud` for the fields.

    `scale` is the smallest distance that matters, `rough` allows errors of a thousandth of its square,
    and `queries` is how many will be asked, where they may be too few to pay for sorting.
    With none, only tiles of distances are wanted, and there is no tree.
    """
    products = portable.prepare_products(points, curvature, scale, rough)
    cloud = Cloud(points, weights, sharpness, payload, curvature, products, None)
    return cloud._replace(tree=plant(points, cloud, queries)) if queries else cloud
