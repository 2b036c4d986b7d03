"""The `Scene` of an image in memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from gpushift.backend.arrays import cast, contiguous, dtype_name, move_like, namespace, reshape
from gpushift.backend.libraries import Array
from gpushift.segmentation.despeckle import ImpulseParams, remove_impulses
from gpushift.segmentation.params import SegmentParams
from gpushift.segmentation.pipeline import Oversegmentation
from gpushift.segmentation.planes import find_present
from gpushift.segmentation.quantize import quantize
from gpushift.segmentation.region_graph import find_fragments
from gpushift.segmentation.stats import ImageStats, measure_image


class ArrayScene:
    """It takes (channels, z, y, x) planes, and gives (z, y, x) labels."""

    def __init__(self, planes: Array, valid: Array | None) -> None:
        self.dtype, self._planes = dtype_name(planes), contiguous(planes)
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
    def oversegment(cls, jobs: Sequence[tuple[Self, SegmentParams]]) -> Iterator[Oversegmentation]:
        return itertools.starmap(cls._oversegment, jobs)

    def label_all_missing(self) -> Array:
        xp = namespace(self._planes)
        return xp.full_like(self._present, -1, dtype=xp.int32)

    def _oversegment(self, params: SegmentParams) -> Oversegmentation:
        self._planes = quantize(self._planes, self._present, params.quantizer)  # Frees the wider planes.
        fragments = find_fragments(self._planes, self._present, params, (0, 0, 0), self._present)
        return Oversegmentation(fragments.graph, partial(relabel_fragments, fragments=fragments.labels))


def relabel_fragments(table: np.ndarray, fragments: Array) -> Array:
    """`table[fragments]`, as int32 on the fragments' device."""
    xp = namespace(fragments)
    flat = cast(reshape(fragments, (-1,)), xp.int32)
    return reshape(xp.take(move_like(cast(table, np.int32), flat), flat), tuple(fragments.shape))
