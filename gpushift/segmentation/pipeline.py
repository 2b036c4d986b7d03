"""The steps of `segment`, in order, for images in memory and for Dask arrays."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.segmentation.despeckle import ImpulseParams, detect_impulses
from gpushift.segmentation.merge import merge_fragments
from gpushift.segmentation.options import SegmentOptions
from gpushift.segmentation.params import SegmentParams, choose_params, report_parameters
from gpushift.segmentation.region_graph import RegionGraph
from gpushift.segmentation.stats import ImageStats


class Oversegmentation(NamedTuple):
    graph: RegionGraph
    # From an int32 label for each fragment, and a last one for missing pixels, to the image's labels.
    relabel: Callable[[np.ndarray], Array]


class Scene(Protocol):
    """One image of a batch, in memory or in tiles. It does the steps that read pixels, and decides nothing.

    The two long steps take several scenes, so that Dask can run them side by side.
    """

    dtype: str  # The image's, as it came.

    @classmethod
    def measure(cls, scenes: Sequence[Self]) -> Sequence[tuple[ImageStats | None, int]]:
        """Each one's statistics, or None if it has no pixel present, and how many are."""

    def despeckle(self, impulses: ImpulseParams) -> None:
        """Apply `remove_impulses` to the pixels that later steps read."""

    @classmethod
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[Oversegmentation]:
        """Apply `quantize` and `find_fragments` to each."""

    def label_all_missing(self) -> Array:
        """Labels of -1."""


class SceneLabels(NamedTuple):
    labels: Array
    n_regions: int
    parameters: dict[str, Any]


def segment_scenes(scenes: Sequence[Scene], options: SegmentOptions, stacklevel: int) -> list[SceneLabels]:
    """The scenes are of one class. `stacklevel` leads from this function's warning to the user's call."""
    kind = type(scenes[0])
    chosen = [
        _prepare(scene, stats, pixels, options)
        for scene, (stats, pixels) in zip(scenes, kind.measure(scenes), strict=True)
    ]
    jobs = list(zip(scenes, chosen, strict=True))
    oversegmentations = kind.oversegment([(scene, params) for scene, params in jobs if params is not None])
    results = []
    for scene, params in jobs:
        if params is None:
            labels, count = scene.label_all_missing(), 0
        else:
            graph, relabel = next(oversegmentations)
            regions, count = merge_fragments(graph, params.quantizer, options)
            labels = relabel(np.append(regions, np.int32(-1)))
            if options.n_regions is not None and count != options.n_regions:
                warnings.warn(
                    _explain_count(count, options.n_regions, options.min_size), stacklevel=stacklevel
                )
        results.append(SceneLabels(labels, count, report_parameters(options, params)))
    return results


def _prepare(
    scene: Scene, stats: ImageStats | None, pixels: int, options: SegmentOptions
) -> SegmentParams | None:
    """Remove impulsive noise if there is any, and choose the parameters from what is left."""
    if stats is not None and options.despeckles and (impulses := detect_impulses(stats)):
        scene.despeckle(impulses)
        [(stats, pixels)] = scene.measure([scene])
    return None if stats is None else choose_params(options, stats, scene.dtype, pixels)


def _explain_count(count: int, n_regions: int, min_size: int) -> str:
    cause = (
        "missing pixels cut it into that many islands"
        if count > n_regions
        else f"the others were below min_size={min_size}"
    )
    return f"the image has {count:,} regions, not n_regions={n_regions:,}: {cause}"
