"""`segment`: fragments tile by tile, one merge of their graph, and lazy labels."""

from functools import partial
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpushift import segmentation
from gpushift.backend.arrays import cast, move_like, namespace
from gpushift.backend.libraries import Array
from gpushift.distributed.arguments import lazy_mask, namesake_of, plain_meta
from gpushift.distributed.blocks import collect, map_blocks
from gpushift.distributed.filters import read_image
from gpushift.distributed.fragments import joined_graph, tile_fragments
from gpushift.distributed.regions import LazySegmentation
from gpushift.distributed.scenes import Scene, scenes_of
from gpushift.distributed.tiles import Tiling
from gpushift.segmentation.cues import Plan
from gpushift.segmentation.planning import Request, check_request, chosen_parameters, make_plan
from gpushift.segmentation.segmenting import merge_graph
from gpushift.segmentation.speckle import find_impulses


@namesake_of(segmentation.segment)
def segment(image: da.Array, mask: Any, ndim: int, channel_axis: Any, **options: Any) -> LazySegmentation:
    image, layout = read_image(image, {"ndim": ndim, "channel_axis": channel_axis})
    request = check_request(layout, **options)
    scenes = scenes_of(image, lazy_mask(mask, image, layout), layout)
    surveys = list(dask.compute(*(scene.survey() for scene in scenes)))
    for k, (found, pixels) in enumerate(surveys):
        if pixels and not request.keeps_specks and (impulses := find_impulses(found)):
            scenes[k] = scenes[k].despeckled(impulses)
            surveys[k] = scenes[k].survey().compute()
    plans = [
        make_plan(request, found, image.dtype.name, pixels) if pixels else None for found, pixels in surveys
    ]
    each, counts = zip(*_labelled(scenes, plans, request), strict=True)
    labels = da.stack(each).reshape(layout.pixel_shape)
    labels = labels.rechunk(tuple(n for axis, n in enumerate(image.chunks) if axis != layout.channel_axis))
    return LazySegmentation(labels, counts, chosen_parameters(request, plans[0]), image, layout)


def _labelled(scenes: list[Scene], plans: list[Plan | None], request: Request) -> list[tuple[da.Array, int]]:
    """Each scene's labels, and how many regions it has."""
    started = {k: _fragments(scenes[k], plan) for k, plan in enumerate(plans) if plan}
    # The filter is most of the work, so its fragments are kept for the labels to be looked up from.
    kept = dict(zip(started, dask.persist(*(arrays for _, arrays in started.values())), strict=True))
    found = []
    for k, (scene, plan) in enumerate(zip(scenes, plans, strict=True)):
        meta = plain_meta(scene.image, np.int32, len(request.shape))
        if plan is None:
            missing = da.full(request.shape, -1, dtype=np.int32, chunks=scene.image.chunks[:-1], meta=meta)
            found.append((missing, 0))
            continue
        tiling, fragments = started[k][0], kept[k][0]
        graph, numbers = joined_graph(collect(kept.pop(k)[1]).compute(), tiling)
        table, count = merge_graph(graph, plan, request)
        tables = [table[own].astype(np.min_scalar_type(-count)) for own in numbers]
        labels = map_blocks(_relabel, fragments, each=tables, chunks=tiling.pixel_chunks, meta=meta)
        found.append((labels, count))
    return found


def _fragments(scene: Scene, plan: Plan) -> tuple[Tiling, list[da.Array]]:
    """The tiles, and for each its fragments and its piece of the graph. No fragment crosses a cell's wall."""
    halo, cell = plan.halo[-plan.axes :], plan.joining.cell[-plan.axes :]
    tiling = Tiling.of(scene.image, scene.layout, halo, grid=cell)
    blocks = tiling.blocks(scene.image), tiling.blocks(scene.mask)
    both = map_blocks(partial(tile_fragments, plan, scene.layout.spatial_shape), *blocks, each=tiling.tiles)
    return tiling, [map_blocks(itemgetter(part), both) for part in (0, 1)]


def _relabel(table: np.ndarray, fragments: Array) -> Array:
    xp = namespace(fragments)
    flat = cast(xp.reshape(fragments, (-1,)), xp.int32)
    return xp.reshape(xp.take(move_like(table.astype(np.int32), flat), flat), fragments.shape)
