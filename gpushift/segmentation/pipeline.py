"""The steps of `segment`, in order, for images in memory and for Dask arrays."""

import warnings
from collections.abc import Sequence

from gpushift.segmentation.hierarchy import Hierarchy, label_pixels
from gpushift.segmentation.merge import grow_markers, merge_fragments
from gpushift.segmentation.options import SegmentOptions
from gpushift.segmentation.params import choose_params, report_parameters
from gpushift.segmentation.protocol import Scene, SceneLabels, measure_scenes
from gpushift.segmentation.stats import ImageStats


def segment_scenes(scenes: Sequence[Scene], options: SegmentOptions, stacklevel: int) -> list[SceneLabels]:
    """The scenes are of one class. `stacklevel` leads from this function's warning to the user's call."""
    measured = measure_scenes(scenes, options.despeckles)
    each = [options] * len(scenes)
    if (
        options.compactness and options.n_regions is None
    ):  # The grid gets as many sites as `scale` gives regions.
        free = _segment(scenes, measured, [options._replace(compactness=0.0)] * len(scenes))
        each = [options._replace(n_regions=result.n_regions or None, scale=1.0) for result in free]
    results = _segment(scenes, measured, each)
    for result in results:
        warn_of_count(result, options.n_regions, stacklevel + 1)
    return results


def warn_of_count(result: SceneLabels, n_regions: int | None, stacklevel: int, other_cause: str = "") -> None:
    if n_regions is None or result.n_regions in (0, n_regions):
        return
    cause = (
        "missing pixels cut it into that many islands"
        if result.n_regions > n_regions
        else f"the others were below min_size={result.parameters['min_size']}{other_cause}"
    )
    message = f"the image has {result.n_regions:,} regions, not n_regions={n_regions:,}: {cause}"
    warnings.warn(message, stacklevel=stacklevel)


def _segment(
    scenes: Sequence[Scene], measured: list[tuple[ImageStats | None, int]], each: list[SegmentOptions]
) -> list[SceneLabels]:
    jobs = [
        (scene, None if stats is None else choose_params(options, stats, scene.dtype, pixels))
        for scene, (stats, pixels), options in zip(scenes, measured, each, strict=True)
    ]
    oversegmentations = type(scenes[0]).oversegment([(scene, params) for scene, params in jobs if params])
    results = []
    for (scene, params), options in zip(jobs, each, strict=True):
        parameters = report_parameters(options, params)
        if params is None:
            results.append(SceneLabels(scene.label_all_missing(), 0, parameters))
            continue
        graph, relabel = next(oversegmentations)
        if graph.markers is None:
            regions, finish_tree = merge_fragments(graph, params, options)
            results.append(
                SceneLabels(*label_pixels(regions, relabel), parameters, Hierarchy(finish_tree, relabel))
            )
        else:
            regions, markers = grow_markers(graph, params, options)
            results.append(SceneLabels(*label_pixels(regions, relabel), parameters, markers=markers))
    return results
