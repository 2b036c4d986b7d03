"""What the pipelines ask of an image, in memory or in tiles, and what they give back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gpushift.backend.libraries import Array
from gpushift.segmentation.despeckle import ImpulseParams, detect_impulses
from gpushift.segmentation.hierarchy import Hierarchy, Relabel
from gpushift.segmentation.objects.basins import BasinGraph
from gpushift.segmentation.objects.gray import GrayParams
from gpushift.segmentation.objects.height import HeightParams
from gpushift.segmentation.objects.scale import Level
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.region_graph import RegionGraph
from gpushift.segmentation.stats import ImageStats


class Scene(Protocol):
    """One image of a batch. It does the steps that read pixels, and decides nothing.

    The class methods take several scenes, so that Dask can run them side by side.
    """

    dtype: str  # The image's, as it came.

    @classmethod
    def measure(cls, scenes: Sequence[Self]) -> Sequence[tuple[ImageStats | None, int]]:
        """Each one's statistics, or None if it has no pixel present, and how many are."""

    def despeckle(self, impulses: ImpulseParams) -> None:
        """Apply `remove_impulses` to the pixels that later steps read."""

    @classmethod
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[tuple[RegionGraph, Relabel]]:
        """Apply `quantize` and `find_fragments` to each."""

    def measure_blobs(self, gray: GrayParams, levels: Sequence[Level]) -> np.ndarray:
        """Apply `make_gray`, and `measure_blobs` at each level of its pyramid: (levels, 2, 2)."""

    def find_basins(self, params: HeightParams) -> tuple[BasinGraph, Relabel]:
        """Apply `compute_height` and `build_basins` to that gray image."""

    def label_all_missing(self) -> Array:
        """Labels of -1."""


class SceneLabels(NamedTuple):
    labels: Array
    n_regions: int
    parameters: dict[str, Any]
    hierarchy: Hierarchy | None = None
    markers: np.ndarray | None = None  # Each region's, as `parse_markers` numbers them.


def measure_scenes(scenes: Sequence[Scene], despeckles: bool) -> list[tuple[ImageStats | None, int]]:
    """Remove impulsive noise where there is any, and measure what is left."""
    measured = list(type(scenes[0]).measure(scenes))
    for k, scene in enumerate(scenes):
        if despeckles and (stats := measured[k][0]) is not None and (impulses := detect_impulses(stats)):
            scene.despeckle(impulses)
            [measured[k]] = scene.measure([scene])
    return measured
