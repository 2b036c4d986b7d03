"""A `Segmentation` is stored whole."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import gpushift as gs
from gpushift.backend.arrays import to_host
from tests.backends import CUDA, on
from tests.segmentation.scenes import assert_same, photo, read_all

DATA = Path(__file__).with_name("data")
IMAGE = photo(20, 30)
LAYOUTS = {
    "masked": (np.ma.masked_less(IMAGE, 60), {}),
    "batch": (np.stack([IMAGE, IMAGE[::-1], IMAGE * np.nan]).transpose(0, 3, 1, 2), {}),
    "batch of one": (IMAGE[None], {}),
    "bands": (np.dstack([IMAGE, IMAGE]).astype(np.uint16), {"channel_axis": -1}),
    "volume": (IMAGE, {"ndim": 3}),
    "signal": (IMAGE[0, :, 0].tolist(), {}),
    "nothing present": (IMAGE * np.nan, {}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "regions.npz"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_pickles_and_copies_are_whole(layout, path):
    image, options = LAYOUTS[layout]
    result = gs.segment(image, scale=0.05, **options)
    gs.save(result, path)
    for again in gs.load(path), pickle.loads(pickle.dumps(result)), copy.copy(result), copy.deepcopy(result):
        assert_same(read_all(again), read_all(result))
        assert (again.parameters, repr(again)) == (result.parameters, repr(result))
        assert_same(read_all(again.at(scale=0.01)), read_all(result.at(scale=0.01)))


def test_objects_and_markers_are_kept(path):
    for result in gs.segment_objects(IMAGE, spacing=(2, 3)), gs.segment(IMAGE, markers=[(3, 4), (15, 20)]):
        gs.save(result, path)
        assert_same(read_all(gs.load(path)), read_all(result))


def test_a_file_loads_on_any_device_and_is_saved_from_it(backend, path):
    with gs.config(kernels="auto"):
        result = gs.segment(IMAGE, scale=0.05)
        wanted = read_all(result)
    gs.save(result, path)
    moved = gs.load(path, like=backend.sample)
    assert_same(read_all(moved, backend.host), wanted)
    gs.save(moved, path)
    assert_same(read_all(gs.load(path)), wanted)


@on("torch")
@pytest.mark.parametrize("dtype", ["uint16", "bfloat16"])
def test_a_pickle_keeps_a_tensors_type(backend, dtype):
    import torch

    image = backend.array(IMAGE).to(getattr(torch, dtype))
    result = gs.segment(image)
    again = pickle.loads(pickle.dumps(result))
    assert again.mean_image().dtype == image.dtype
    assert_same(read_all(again, backend.host), read_all(result, backend.host))


@on("numpy", "torch", CUDA[0])
def test_the_caller_may_reuse_the_images_buffer(backend, path):
    frame = backend.array(IMAGE)
    result = gs.segment(frame, spatial_radius=2)
    frame[...] = 0
    gs.save(result, path)
    wanted = read_all(gs.segment(IMAGE, spatial_radius=2))
    assert_same(read_all(result, to_host), wanted)
    assert_same(read_all(gs.load(path)), wanted)


@pytest.mark.parametrize("name", ["rgb", "batch", "tensor"])
def test_a_pickle_of_version_0_gives_what_it_gave(name):
    with np.load(DATA / "segmentation_expected.npz") as expected:
        wanted = {key.partition("/")[2]: expected[key] for key in expected if key.startswith(f"{name}/")}
    loaded = gs.load(DATA / f"segmentation_{name}.pickle")
    assert_same({key: value for key, value in read_all(loaded).items() if key in wanted}, wanted)
    with pytest.raises(ValueError, match="no hierarchy"):
        loaded.at(scale=2)
