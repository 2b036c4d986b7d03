"""The steps of `segment_objects`, in order, for images in memory and for Dask arrays."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from gpushift.core.images import Layout
from gpushift.core.values import as_choice, as_integer, as_positive
from gpushift.segmentation.hierarchy import label_pixels
from gpushift.segmentation.objects.basins import select_objects
from gpushift.segmentation.objects.gray import fit_gray
from gpushift.segmentation.objects.height import choose_height_params
from gpushift.segmentation.objects.scale import MAX_LEVEL, choose_blobs, measure_smooth_noise, plan_levels
from gpushift.segmentation.options import Spacing, compute_aspect, is_auto, parse_spacing
from gpushift.segmentation.planes import pad_to_zyx
from gpushift.segmentation.protocol import Scene, SceneLabels, measure_scenes
from gpushift.segmentation.stats import ImageStats

Polarity = Literal["auto", "bright", "dark"]

_MIN_DIAMETER = 2  # In pixels.


class ObjectOptions(NamedTuple):
    shape: tuple[int, ...]  # Of the spatial axes.
    spacing: tuple[float, ...] | None
    radius: float | None  # In the voxel's shortest side.
    polarity: str
    channels: slice


def parse_object_options(
    layout: Layout,
    diameter: float | Literal["auto"],
    spacing: Spacing,
    polarity: Polarity,
    channel: int | None,
) -> ObjectOptions:
    shape, sides, radius = layout.spatial_shape, parse_spacing(spacing, layout), None
    if not is_auto(diameter):
        radius = as_positive(diameter, "diameter") / min(sides or [1]) / 2
        longest = max(
            n * side for n, side in zip(shape[::-1], compute_aspect(sides, len(shape))[::-1], strict=False)
        )
        if not _MIN_DIAMETER <= 2 * radius <= min(max(longest, _MIN_DIAMETER), 2**MAX_LEVEL):
            unit = "" if sides is None else ", in the units of spacing,"
            raise ValueError(
                f"diameter={diameter}{unit} is {2 * radius:.3g} pixels: it must be from {_MIN_DIAMETER} to "
                f"{2**MAX_LEVEL:,}, and no longer than the image"
            )
    first = (
        0
        if channel is None
        else as_integer(channel, "channel", -layout.channels, layout.channels - 1) % layout.channels
    )
    channels = slice(first, layout.channels if channel is None else first + 1)
    return ObjectOptions(
        shape, sides, radius, as_choice(polarity, "polarity", ("auto", "bright", "dark")), channels
    )


def find_objects(scenes: Sequence[Scene], options: ObjectOptions) -> list[SceneLabels]:
    measured = measure_scenes(scenes, despeckles=True)
    return [_find_in_scene(scene, stats, options) for scene, (stats, _) in zip(scenes, measured, strict=True)]


def _find_in_scene(scene: Scene, stats: ImageStats | None, options: ObjectOptions) -> SceneLabels:
    report: dict[str, Any] = {"spacing": options.spacing} if options.spacing else {}
    if stats is None:
        return SceneLabels(scene.label_all_missing(), 0, report)
    axes, shape, gray = len(options.shape), pad_to_zyx(options.shape, 1), fit_gray(stats, options.channels)
    aspect = compute_aspect(options.spacing, axes)
    levels = plan_levels(shape, aspect, axes, gray.noise)
    sums = scene.measure_blobs(gray, levels)
    if (noise := measure_smooth_noise(sums, levels)) > gray.noise:
        gray, levels = gray._replace(noise=noise), plan_levels(shape, aspect, axes, noise)
        sums = scene.measure_blobs(gray, levels)
    blobs = choose_blobs(sums, levels, axes, options.radius, options.polarity)
    params = choose_height_params(gray, blobs, shape, aspect, axes)
    graph, relabel = scene.find_basins(params)
    diameter = 2 * blobs.radius * min(options.spacing or [1])
    report = {"diameter": diameter, "polarity": "dark" if blobs.is_dark else "bright"} | report
    return SceneLabels(*label_pixels(select_objects(graph, params, gray.noise), relabel), report)
