"""The merge's cost, and the graph that it is computed on."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpushift.ops.region_merge import MergeCostParams, make_cost_key, make_forest, number_components, portable
from gpushift.ops.region_merge.portable import AREA, MEASUREMENT, PERIMETER, PHOTO, compute_costs
from gpushift.ops.region_sums import KEY, LENGTH, unpack_keys
from gpushift.segmentation.merge import build_forest
from gpushift.segmentation.region_graph import find_fragments
from tests.segmentation.scenes import disc, photo, prepare

TOLERANCE = 1e-4  # The kernel works in float32, and the confidence is a difference.
CONSTANTS = [name for name in vars(portable) if name.isupper() and np.isscalar(getattr(portable, name))]
CONSTANTS = CONSTANTS[CONSTANTS.index("TEXTURE_GAIN") :]
SCENES = {
    "photo": lambda: (photo(150, 200), None),
    "superpixels": lambda: (photo(100, 100), 300),
    "seven bands": lambda: (np.dstack([photo(90, 90)] * 3)[..., :7] ** np.linspace(0.5, 2, 7), None),
    "flat shapes": lambda: (np.float32(disc())[..., None], 40),
}


def start(name):
    """A scene's fragments, and a forest with a region for each."""
    image, n_regions = SCENES[name]()
    quantized, options, params = prepare(image, n_regions=n_regions)
    fragments = find_fragments(quantized, None, params, (0, 0, 0), None)
    return fragments.labels[0], build_forest(fragments.graph, params, options)


def merge_a_round(forest):
    keys = np.sort(forest.compute_cost_keys())
    forest.merge(keys[: len(keys) // 4 + 1], forest.count)


def read_costs(forest):
    keys = forest.compute_cost_keys()
    assert_array_equal(keys & 0xFFFFFFFF, np.arange(len(keys)))
    return (keys >> 32).astype(np.int32).view(np.float32)


@cache
def record_rounds(name):
    """For each round down to one region, the arguments of the cost and the kernel's result."""
    forest, rounds = start(name)[1], []
    while forest.count > 1:
        rounds.append(((forest.sums.copy(), forest.borders.copy(), forest.params), read_costs(forest)))
        merge_a_round(forest)
    return rounds


@pytest.mark.parametrize("name", SCENES)
def test_the_kernel_follows_the_plain_cost(name):
    assert len(record_rounds(name)) > 5
    for arguments, costs in record_rounds(name):
        assert_allclose(costs, compute_costs(*arguments), rtol=TOLERANCE)


@pytest.mark.parametrize("constant", CONSTANTS)
def test_that_comparison_notices_every_constant(constant, monkeypatch):
    rounds = [each for name in SCENES for each in record_rounds(name)]  # Compiled before the change.
    # EPSILON only avoids 0 / 0, so it matters only if it is gone.
    monkeypatch.setattr(portable, constant, getattr(portable, constant) * (constant != "EPSILON") * 1.1)
    with np.errstate(invalid="ignore"):
        assert not all(np.allclose(costs, compute_costs(*given), TOLERANCE, 0) for given, costs in rounds)


@pytest.mark.parametrize("field", PHOTO._fields[1:])
def test_and_every_field_of_the_model(field):
    def change(sums, borders, params):
        return sums, borders, params._replace(model=PHOTO._replace(**{field: 1.1 * getattr(PHOTO, field)}))

    assert not all(
        np.allclose(costs, compute_costs(*change(*given)), TOLERANCE, 0)
        for given, costs in record_rounds("photo")
    )


def two_regions(strip=False):
    """Uniform regions of 20 × 20 and 20 × 60 pixels, or 20 × 2, that are 30 levels apart."""
    area, perimeter = (40, 44) if strip else (1200, 160)
    sums = [
        [400, 80, 400 * 100**2, 400 * 0.5, 400 * 0.7, 400 * 100],
        [area, perimeter, area * 130**2, area * 2.0, area * 0.7, area * 130],
    ]
    return (
        np.array(sums, float),
        np.array([[1, 20, 20 * 19, 20 * 10]]),
        MergeCostParams(0.1, 1, 0.5, math.inf, PHOTO),
    )


def read_kernel_costs(sums, borders, params):
    return read_costs(make_forest(sums, borders, np.zeros(2, np.int32), params, 1))


@pytest.mark.parametrize("cost_of", [compute_costs, read_kernel_costs])
def test_costs_worked_by_hand(cost_of):
    # The edge strength is 1.9 and the step 10. That is contrast × edge / sqrt(heterogeneity × enclosure):
    plain = (30 + 5) * 2.0**3 * (10 + 2) / math.sqrt(2 * 20 / 80)
    sums, borders, params = two_regions()
    assert_allclose(cost_of(sums, borders, params), plain * 300**0.375, TOLERANCE)
    # Half of `min_area` halves the cost, and twice `max_area` multiplies it by 17.
    balanced = params._replace(min_area=600.0, max_area=800.0)
    assert_allclose(cost_of(sums, borders, balanced), plain * 300**0.375 / 2 * 17, TOLERANCE)
    # A measurement has the root of the size, a floor of enclosure, and its texture as the unit.
    measured = params._replace(model=MEASUREMENT)
    assert_allclose(
        cost_of(sums, borders, measured), plain * (300 * 0.25 / 0.35) ** 0.5 / (0.7 + 5), TOLERANCE
    )
    # A strip with more edge strength than its side is the blur of an edge.
    blur = plain * math.sqrt(44 / 80) * (400 * 40 / 440) ** 0.375 * 0.02**2
    assert_allclose(cost_of(*two_regions(strip=True)), blur, TOLERANCE)


def test_cost_keys_sort_by_cost():
    keys = [make_cost_key(cost) for cost in (0, 1e-20, 0.5, 23_000, 1e30, math.inf)]
    assert all(low + 0xFFFFFFFF < high for low, high in itertools.pairwise(keys))


def test_the_contracted_graph_is_that_of_the_merged_labels():
    fragments, forest = start("photo")
    for _ in range(4):
        merge_a_round(forest)
    regions = number_components(forest.list_merges()[0], len(forest.sums))
    labels = regions[fragments]
    pairs = np.hstack([[side[:-1].ravel(), side[1:].ravel()] for side in (labels, labels.T)])
    pairs = np.sort(pairs[:, pairs[0] != pairs[1]], axis=0)
    wanted = sorted(np.vstack(np.unique(pairs, axis=1, return_counts=True)).T.tolist())

    roots = np.stack(unpack_keys(forest.borders[:, KEY]))
    found = np.vstack([np.sort(regions[roots], axis=0), forest.borders[:, LENGTH]])
    assert 1 < forest.count == labels.max() + 1 < len(regions) / 2
    assert sorted(found.T.tolist()) == wanted
    assert_array_equal(forest.sums[roots, AREA], np.bincount(labels.ravel())[regions[roots]])
    assert_array_equal(forest.sums[roots, PERIMETER], np.bincount(pairs.ravel())[regions[roots]])
