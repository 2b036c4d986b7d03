"""Every choice that depends on the whole image's values. Given these, tiles can be worked on separately."""

import math
from typing import Any, NamedTuple

from gpushift.ops.components import MAX_CELL_PIXELS, LabelingParams
from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE, FilterWindow
from gpushift.segmentation.hex_grid import HexGridPrior, fit_periods
from gpushift.segmentation.options import SegmentOptions, compute_aspect
from gpushift.segmentation.planes import pad_to_zyx
from gpushift.segmentation.quantize import Quantizer, fit_quantizer, measure_usual_step
from gpushift.segmentation.stats import ImageStats

_MAX_ITER = 5  # Of the filter, as in OpenCV.
_JOIN_LEVELS = 1  # Filtered neighbors this near have reached the same mode.
_BOUNDARY_MARGIN_LEVELS = 12  # The filter's radius: a link out of a cell wins only by a clear edge.

_REFERENCE_PIXELS = 481 * 321  # A photo of BSDS500, on which the defaults were chosen.
_REFERENCE_FRAGMENT_SIZE = 20  # In that photo.
_MEASUREMENT_FRAGMENT_SIZE = {1: 10, 2: 10, 3: 30}  # By axes: about three pixels across.
_MIN_FRAGMENT_SIZE = 4  # Smaller ones have no texture to compare.
_MAX_FRAGMENT_SIZE = 64  # Larger ones would swallow small objects.
_MAX_FAINT_FRAGMENT_SIZE = 192  # Where nothing stands out, a large photo can have a smaller graph at no loss.
_MIN_FRAGMENTS_PER_REGION = 8  # With `n_regions`, so that the merge has borders to choose from.

# At a grid weight of 1, the grid's lines count as an edge of this step and strength: a faint one.
_HEX_STEP_LEVELS, _HEX_EDGE_STRENGTH = 20, 0.3
_MAX_GRID_WEIGHT = 100  # No edge in an image outweighs this.
_SUPERPIXEL_COUNT = 250  # Users who ask for this many regions want superpixels, of like size and shape.
_SCENE_GRID_WEIGHT = 0.1  # The edges of textured land are faint, and a weight of 1 would override them.


class SegmentParams(NamedTuple):
    axes: int
    aspect: tuple[float, ...]  # As `compute_aspect` gives it.
    is_photo: bool  # Whether it is a color photo, whose regions grow with its size, or else a measurement.
    min_size: int
    quantizer: Quantizer
    outlier_channels: tuple[int, ...]  # For `remove_outliers`.
    window: FilterWindow
    labeling: LabelingParams
    grid_weight: float  # compactness / (1 - compactness)
    hex_grid: HexGridPrior | None


def choose_params(options: SegmentOptions, stats: ImageStats, dtype: str, pixels: int) -> SegmentParams:
    """`pixels` counts those that are present."""
    axes, n_regions = len(options.shape), options.n_regions
    quantizer = fit_quantizer(stats, dtype, options.color_space, options.color_radius)
    is_photo = quantizer.is_rgb and stats.is_in_color and axes == 2 and options.spacing is None
    radius, level = min(quantizer.color_radius, MAX_INT16_VALUE), LINK_GAIN * quantizer.steps_per_level
    window = FilterWindow(
        radii=options.radii,
        max_sq_distance=float(round(radius**2)),
        max_iter=_MAX_ITER,
        is_integer=True,
        is_8bit=quantizer.is_rgb,
        origin=(0, 0, 0),
    )

    size, side = _choose_fragment_size(options, is_photo, pixels), round(MAX_CELL_PIXELS ** (1 / axes))
    while n_regions and side > 1 and math.prod(min(side, n) for n in options.shape) * n_regions > pixels:
        side //= 2  # A fragment for each cell then gives even a flat image enough.
    aspect, weight = compute_aspect(options.spacing, axes), _choose_grid_weight(options, is_photo, quantizer)
    hex_grid = None
    if n_regions and weight:
        hex_grid = HexGridPrior(
            periods=fit_periods(pad_to_zyx(options.shape, 1), aspect, pixels / n_regions),
            aspect=aspect,
            link_weight=min(int(level * max(_JOIN_LEVELS, _HEX_STEP_LEVELS * weight)) + 1, MAX_INT16_VALUE),
            edge_strength=_HEX_EDGE_STRENGTH * weight,
        )
    min_size = size if options.min_size is None else options.min_size
    distinct = max(radius, measure_usual_step(stats, quantizer)) if min_size < size else radius
    if is_photo and n_regions is None:
        in_proportion = (
            _REFERENCE_FRAGMENT_SIZE * compute_extent_factor(options.shape) ** 2 * min(options.scale, 1)
        )
        absorbed_size = max(size, min(round(in_proportion), _MAX_FAINT_FRAGMENT_SIZE))
    else:
        absorbed_size = size
    labeling = LabelingParams(
        tolerance=int(_JOIN_LEVELS * level),
        min_size=absorbed_size,
        cell=pad_to_zyx((side,) * axes, 1),
        # The tip of a hexagon that a cell cuts off must not join the next hexagon.
        boundary_margin=0 if hex_grid else round(_BOUNDARY_MARGIN_LEVELS * level),
        origin=(0, 0, 0),
        # A small `min_size` keeps what stands out from the noise. A fragment a pixel would fill the memory.
        distinct_size=min(min_size, size),
        distinct_weight=int(LINK_GAIN * distinct),
    )
    outliers = quantizer.outlier_channels if options.despeckles else ()
    return SegmentParams(
        axes, aspect, is_photo, min_size, quantizer, outliers, window, labeling, weight, hex_grid
    )


def compute_extent_factor(shape: tuple[int, ...]) -> float:
    """How much larger a photo's regions are than those of the reference photo.

    A larger photo holds both larger objects and more of them, so their area grows as the root of its own.
    """
    return math.sqrt(math.prod(shape) / _REFERENCE_PIXELS)


def _choose_fragment_size(options: SegmentOptions, is_photo: bool, pixels: int) -> int:
    usual: float = _MEASUREMENT_FRAGMENT_SIZE[len(options.shape)]
    if is_photo:
        usual = _REFERENCE_FRAGMENT_SIZE * compute_extent_factor(options.shape)
    size = max(_MIN_FRAGMENT_SIZE, min(round(usual * min(options.scale, 1) ** 0.5), _MAX_FRAGMENT_SIZE))
    if options.n_regions is None:
        return size
    return max(1, min(size, pixels // (_MIN_FRAGMENTS_PER_REGION * options.n_regions)))


def _choose_grid_weight(options: SegmentOptions, is_photo: bool, quantizer: Quantizer) -> float:
    if options.compactness is not None:
        return options.compactness / max(1 - options.compactness, options.compactness / _MAX_GRID_WEIGHT)
    is_scene = not is_photo and (quantizer.channels > 1 or (options.spacing and len(options.shape) == 2))
    return min(1, (options.n_regions or 0) / _SUPERPIXEL_COUNT) * (_SCENE_GRID_WEIGHT if is_scene else 1)


def report_parameters(options: SegmentOptions, params: SegmentParams | None) -> dict[str, Any]:
    """`Segmentation.parameters`. An image with no pixel present has no `params`."""
    radii = tuple(sum(pair) / 2 for pair in options.radii[-len(options.shape) :])
    report: dict[str, Any] = {"spatial_radius": radii} | (
        {"spacing": options.spacing} if options.spacing else {}
    )
    if params is None:
        return report
    if options.n_regions:
        report["compactness"] = round(params.grid_weight / (1 + params.grid_weight), 2)
    radius, quantizer = math.sqrt(params.window.max_sq_distance), params.quantizer
    color_radii = (radius,) * 3 if quantizer.is_rgb else tuple(radius * band.step for band in quantizer.bands)
    color_space = "rgb" if quantizer.is_rgb else "bands"
    return {"min_size": params.min_size, **report, "color_space": color_space, "color_radius": color_radii}
