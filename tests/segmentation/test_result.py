"""The table and the pictures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import measure

import gpushift as gs
from gpushift.segmentation.display import draw_borders
from tests.segmentation.scenes import photo


def test_the_table_matches_regionprops():
    image = photo(90, 120)
    found = gs.segment(image, n_regions=30)
    table = pd.DataFrame(found.table()).set_index("label")
    for region in measure.regionprops(found.labels + 1, image):
        box = np.subtract(region.bbox, [0, 0, 1, 1])
        assert_allclose(
            table.loc[region.label - 1], [region.area, *region.centroid, *box, *region.intensity_mean]
        )
    means = table[["mean_0", "mean_1", "mean_2"]].to_numpy()
    assert_array_equal(found.mean_image(), np.rint(means)[found.labels])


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
