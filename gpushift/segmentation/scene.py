"""The `Scene` of an image in memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from gpushift.backend.arrays import (
    as_numpy_view,
    cast,
    contiguous,
    dtype_name,
    move_like,
    namespace,
    to_host,
)
from gpushift.backend.libraries import Array
from gpushift.core.images import Layout
from gpushift.ops.labels import relabel
from gpushift.ops.pyramid import halve, measure_blobs
from gpushift.ops.voxels import WHOLE
from gpushift.segmentation.despeckle import ImpulseParams, remove_impulses
from gpushift.segmentation.hierarchy import Relabel
from gpushift.segmentation.objects.basins import BasinGraph, build_basins
from gpushift.segmentation.objects.gray import GrayParams, make_gray
from gpushift.segmentation.objects.height import HeightParams, compute_height
from gpushift.segmentation.objects.scale import Level
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.planes import find_present, to_planes
from gpushift.segmentation.quantize import quantize
from gpushift.segmentation.region_graph import RegionGraph, find_fragments
from gpushift.segmentation.stats import ImageStats, measure_image


class ArrayScene:
    """It takes (channels, z, y, x) planes, and gives (z, y, x) labels."""

    def __init__(self, planes: Array, valid: Array | None, markers: Array | None) -> None:
        self.dtype, self._planes, self._markers = dtype_name(planes), contiguous(planes), markers
        self._is_quantized = False
        present, size = find_present(self._planes, valid), math.prod(planes.shape[1:])
        self._pixels = (
            size if present is None else int(namespace(planes).count_nonzero(present))
        )  # synchronize
        self._present = None if self._pixels == size else present

    @classmethod
    def measure(cls, scenes: Sequence[Self]) -> list[tuple[ImageStats | None, int]]:
        return [(measure_image(s._planes, s._present) if s._pixels else None, s._pixels) for s in scenes]

    def despeckle(self, impulses: ImpulseParams) -> None:
        self._planes = remove_impulses(self._planes, self._present, impulses)

    @classmethod
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[tuple[RegionGraph, Relabel]]:
        return itertools.starmap(cls._oversegment, jobs)

    def measure_blobs(self, gray: GrayParams, levels: Sequence[Level]) -> np.ndarray:
        if not self._is_quantized:
            self._planes, self._is_quantized = make_gray(self._planes, self._present, gray), True
        image, sums = self._planes, []
        for level in levels:
            image = halve(image, level.halved)
            sums.append(measure_blobs(image, level.ring_axes, level.margin, WHOLE))
        return to_host(namespace(image).stack(sums)) if sums else np.zeros((0, 2, 2))  # synchronize

    def find_basins(self, params: HeightParams) -> tuple[BasinGraph, Relabel]:
        basins, _, graph = build_basins(*compute_height(self._planes, self._present, params))
        return graph, partial(relabel_fragments, fragments=basins)

    def label_all_missing(self) -> Array:
        xp = namespace(self._planes)
        return xp.full_like(self._present, -1, dtype=xp.int32)

    def _oversegment(self, params: SegmentParams) -> tuple[RegionGraph, Relabel]:
        if not self._is_quantized:  # That frees the wider planes. A second pass has the same quantizer.
            self._planes, self._is_quantized = quantize(self._planes, self._present, params.quantizer), True
        fragments = find_fragments(
            self._planes, self._present, params, (0, 0, 0), self._present, self._markers
        )
        return fragments.graph, partial(relabel_fragments, fragments=fragments.labels)


def iter_scenes(
    image: Array, layout: Layout, valid: Array | None, markers: Array | None = None
) -> Iterator[ArrayScene]:
    """A batch's images one at a time, to hold only one's temporaries. The others are (batch, z, y, x)."""
    planes = to_planes(as_numpy_view(image), layout)
    for k in range(layout.batch_size):
        yield ArrayScene(
            planes[k, ...], *(None if each is None else each[k, ...] for each in (valid, markers))
        )


def copy_image(image: Array) -> Array:
    """The caller may reuse the buffer. Copying a view does not wake torch's threads, which would spin."""
    view = as_numpy_view(image)
    return cast(move_like(namespace(view).asarray(view, copy=True), image), image.dtype)


def relabel_fragments(table: np.ndarray, fragments: Array) -> Array:
    """`table[fragments]`, as int32 on the fragments' device."""
    return relabel(cast(fragments, namespace(fragments).int32), cast(table, np.int32))
