"""The table and the pictures."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from skimage import measure

import gpushift as gs
from gpushift.segmentation.display import draw_borders
from gpushift.segmentation.polygons import trace_pieces
from tests.segmentation.scenes import disc, photo


def test_the_table_matches_regionprops():
    image = photo(90, 120)
    found = gs.segment(image, n_regions=30)
    table = pd.DataFrame(found.table()).set_index("label")
    for region in measure.regionprops(found.labels + 1, image):
        box, values = np.subtract(region.bbox, [0, 0, 1, 1]), image[found.labels == region.label - 1]
        bands = (*values.mean(axis=0), *values.std(axis=0), *values.min(axis=0), *values.max(axis=0))
        perimeter = sum(np.count_nonzero(np.diff(np.pad(region.image, 1), axis=axis)) for axis in (0, 1))
        long, short = np.add(region.inertia_tensor_eigvals, 1 / 12)
        wanted = [region.area, *region.centroid, *box, *bands, perimeter, np.sqrt(long / short)]
        assert_allclose(table.loc[region.label - 1], wanted)
    means = table[["mean_0", "mean_1", "mean_2"]].to_numpy()
    assert_array_equal(found.mean_image(), np.rint(means)[found.labels])


def test_the_table_in_physical_units_and_under_the_bands_names():
    volume = np.zeros((12, 30, 40, 2))
    volume[2:6, 5:25, 10:20] = 1e9, -7
    found = gs.segment(volume, ndim=3, spacing=(5, 0.5, 0.25))
    row = pd.DataFrame(found.table(["DAPI", "GFP"])).loc[1]
    assert row[["pixels", "area", "perimeter", "elongation"]].tolist() == pytest.approx([800, 500, 550, 8])
    assert row[["centroid_z", "max_z", "mean_DAPI", "std_DAPI", "min_GFP"]].tolist() == [17.5, 5, 1e9, 0, -7]
    assert found.neighbors()["border"].tolist() == [550]
    assert found.table(spacing=1)["area"][1] == 800
    for names in ["a"], ["a", "a"], ["a", "x"]:
        with pytest.raises(ValueError, match="band_names"):
            found.table(names)


def test_the_neighbors_are_those_of_the_labels():
    found = gs.segment(np.ma.masked_less(photo(60, 80), 30), n_regions=40, min_size=1)
    pairs = np.sort(
        np.hstack([[side[:-1].ravel(), side[1:].ravel()] for side in (found.labels, found.labels.T)]), axis=0
    )
    wanted = np.vstack(
        np.unique(pairs[:, (pairs[0] != pairs[1]) & (pairs[0] >= 0)], axis=1, return_counts=True)
    )
    assert_array_equal(list(found.neighbors().values()), wanted)


@pytest.mark.parametrize("seed", range(4))
def test_polygons_are_valid_exact_and_share_their_borders(seed):
    import shapely  # Here, so that the other tests run on a GPU machine without it.

    rng = np.random.default_rng(seed)
    image, mask = rng.random((30, 40)), rng.random((30, 40)) > 0.1 * seed
    found = gs.segment(
        image, mask=mask, markers=rng.integers(9, size=(30, 40)) * (rng.random((30, 40)) < 0.1)
    )
    outlines, table = found.polygons(), found.table()
    assert shapely.is_valid(outlines).all()
    assert shapely.coverage_is_valid(outlines)
    assert_array_equal(shapely.length(outlines), table["perimeter"])
    y, x = np.indices((30, 40)) + 0.5
    assert_array_equal(
        shapely.contains_xy(outlines[:, None, None], x, y), found.labels == table["label"][:, None, None]
    )


def test_polygons_are_placed_by_the_spacing_or_a_transform():
    found = gs.segment([[5.0] * 30 + [9.0] * 20] * 8, spacing=(3, 2))
    assert found.polygons()[1].bounds == (60, 0, 100, 24)
    assert found.polygons(Affine(10, 0, 500, 0, -10, 900))[1].bounds == (800, 820, 1000, 900)
    assert len(gs.segment(np.full((4, 4), np.nan)).polygons()) == 0
    with pytest.raises(ValueError, match="invertible"):
        found.polygons([1, 2, 3])
    with pytest.raises(ValueError, match="2-D"):
        gs.segment(np.zeros((4, 5, 6)), ndim=3).polygons()


def test_the_repr_says_what_was_found_and_chosen():
    assert repr(gs.segment(photo(), n_regions=250)) == (
        "Segmentation(250 regions, shape=(40, 70), color_space='rgb', min_size=1, compactness=0.5)"
    )
    assert repr(gs.segment_objects(np.stack([disc()] * 2), 72, channel_axis=None)) == (
        "Segmentation(2 objects in 2 images, shape=(2, 120, 150), diameter=72, polarity='bright')"
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_objects_are_outlined_on_their_background(rng, dtype):
    image = np.where(disc(), 50, 200) + rng.integers(9, size=disc().shape)
    found = gs.segment_objects(image.astype(dtype))
    shown = found.overlay((255, 0, 0))
    is_line = shown[..., 0] > shown[..., 1]
    assert measure.label(~is_line, connectivity=1).max() == 2  # The outline is closed.
    assert shown[(found.labels < 0) & ~is_line].min() >= 200


def test_the_overlay_draws_just_the_borders():
    image = np.uint8([[10, 20, 30], [200, 0, 0]])[np.indices((30, 40))[1] // 25]
    wanted = image.copy()
    wanted[:, 24] = (0, 255, 9)
    assert_array_equal(gs.segment(image).overlay(color=(0, 255, 9)), wanted)


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_the_overlay_fills_the_range_despite_wild_values(rng, channels):
    image = rng.uniform(30_000, 30_100, (50, 50, channels)).astype(np.float32)
    image[0, :3] = np.array([np.nan, 3e38, -3e38])[:, None]
    shown = draw_borders(image, np.zeros((50, 50), np.int32), 2, 1, (0, 255, 0))
    assert shown.dtype == np.uint8
    assert shown[0, :3].tolist() == [[0] * 3, [255] * 3, [0] * 3]
    assert_allclose(shown[1:, :, 0], (image[1:, :, 0] - 30_000) * 2.55, atol=4)


def test_tracing_on_many_threads_leaves_the_warning_filters_alone():
    labels = np.arange(16, dtype=np.int32).reshape(4, 4)
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = list(warnings.filters)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: trace_pieces(labels, np.s_[:, :], (0, 0)), range(1000)))
        assert (caught, warnings.filters) == ([], before)
