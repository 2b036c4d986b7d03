"""Every choice that depends on the whole image's values. Given these, tiles can be worked on separately."""

import math
from typing import Any, NamedTuple

from gpushift.ops.components import MAX_CELL_PIXELS, LabelingParams
from gpushift.ops.contrast import LINK_GAIN
from gpushift.ops.mean_shift_filter import MAX_INT16_VALUE, FilterWindow
from gpushift.segmentation.hex_grid import HexGridPrior, fit_periods
from gpushift.segmentation.options import MIN_FRAGMENTS_PER_REGION, SegmentOptions
from gpushift.segmentation.planes import pad_to_zyx
from gpushift.segmentation.quantize import Quantizer, fit_quantizer
from gpushift.segmentation.stats import ImageStats

_MAX_ITER = 5  # Of the filter, as in OpenCV.
_JOIN_LEVELS = 1  # Filtered neighbors this near have reached the same mode.
_BOUNDARY_MARGIN_LEVELS = 12  # The filter's radius: a link out of a cell wins only by a clear edge.
# At full compactness, the grid's lines count as an edge of this step and strength: a faint one.
_HEX_STEP_LEVELS, _HEX_EDGE_STRENGTH = 20, 0.3


class SegmentParams(NamedTuple):
    axes: int
    quantizer: Quantizer
    outlier_channels: tuple[int, ...]  # For `remove_outliers`.
    window: FilterWindow
    labeling: LabelingParams
    hex_grid: HexGridPrior | None


def choose_params(options: SegmentOptions, stats: ImageStats, dtype: str, pixels: int) -> SegmentParams:
    """`pixels` counts those that are present."""
    axes, n_regions = len(options.shape), options.n_regions
    quantizer = fit_quantizer(stats, dtype, options.color_space, options.color_radius)
    window = FilterWindow(
        radii=options.radii,
        max_sq_distance=float(round(min(quantizer.color_radius, MAX_INT16_VALUE) ** 2)),
        max_iter=_MAX_ITER,
        is_integer=True,
        is_8bit=quantizer.is_rgb,
        origin=(0, 0, 0),
    )

    level = LINK_GAIN * quantizer.steps_per_level  # As a link's weight.
    size, side = options.fragment_size, round(MAX_CELL_PIXELS ** (1 / axes))
    hex_grid, margin = None, round(_BOUNDARY_MARGIN_LEVELS * level)
    if n_regions is not None:
        size = min(size, pixels // (MIN_FRAGMENTS_PER_REGION * n_regions))
        while side > 1 and math.prod(min(side, n) for n in options.shape) * n_regions > pixels:
            side //= 2  # A fragment for each cell then gives even a flat image enough.
        hex_grid = HexGridPrior(
            periods=fit_periods(pad_to_zyx(options.shape, 1), pixels / n_regions),
            link_weight=int(level * max(_JOIN_LEVELS, _HEX_STEP_LEVELS * options.compactness)) + 1,
            edge_strength=_HEX_EDGE_STRENGTH * options.compactness,
        )
        margin = 0  # The tip of a hexagon that a cell cuts off must not join the next hexagon.
    labeling = LabelingParams(
        tolerance=int(_JOIN_LEVELS * level),
        min_size=max(size, 1),
        cell=pad_to_zyx((side,) * axes, 1),
        boundary_margin=margin,
        origin=(0, 0, 0),
    )
    outlier_channels = quantizer.outlier_channels if options.despeckles else ()
    return SegmentParams(axes, quantizer, outlier_channels, window, labeling, hex_grid)


def report_parameters(options: SegmentOptions, params: SegmentParams | None) -> dict[str, Any]:
    """`Segmentation.parameters`. An image with no pixel present has no `params`."""
    radii = tuple(sum(pair) / 2 for pair in options.radii[-len(options.shape) :])
    report: dict[str, Any] = {"min_size": options.min_size, "spatial_radius": radii}
    if params is None:
        return report
    radius, quantizer = math.sqrt(params.window.max_sq_distance), params.quantizer
    if quantizer.is_rgb:
        return report | {"color_space": "rgb", "color_radius": (radius,) * 3}
    return report | {"color_space": "bands", "color_radius": tuple(radius * b.step for b in quantizer.bands)}
