"""The format itself. Each feature tests its own states, and its pickles of version 0, beside this."""

import copy
import json
import pickle
import zipfile
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpushift as gs
from tests.backends import on


def make_result(convert=np.asarray):
    return gs.cam_shift(convert(np.pad(np.ones((4, 9), np.float32), 8)), [6, 6, 8, 8])


class Labelled(gs.CamShiftResult):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.npz"


def test_a_file_holds_plain_arrays_and_loads_on_any_device(backend, path):
    result = make_result(backend.array)
    gs.save(result, path)
    with np.load(path, allow_pickle=False) as arrays:
        assert json.loads(arrays["gpushift.json"].item())["version"] == 1
        assert_array_equal(arrays["state/boxes"], backend.host(result.boxes))
    assert type(gs.load(path).boxes) is np.ndarray
    assert_array_equal(
        backend.host(gs.load(path, like=backend.sample).oriented), backend.host(result.oriented)
    )


@on("numpy", "torch")
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_names_no_inner_class(backend, path, protocol):
    result = make_result(backend.array)
    path.write_bytes(data := pickle.dumps(result, protocol))
    assert data.count(b"gpushift") == data.count(b"gpushift.storage") == 1
    assert_array_equal(backend.host(pickle.loads(data).boxes), backend.host(result.boxes))
    assert_array_equal(gs.load(path).boxes, backend.host(result.boxes))


def test_a_users_subclass_keeps_its_class_and_attributes():
    result = Labelled(*make_result())
    result.label = "face"
    for again in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert (type(again), again.label) == (Labelled, "face")


def test_a_failed_save_leaves_the_old_file(path):
    gs.save(make_result(), path)
    before = path.read_bytes()
    with (
        mock.patch("numpy.lib.format.write_array", side_effect=OSError("disk full")),
        pytest.raises(OSError, match="full"),
    ):
        gs.save(make_result(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_only_gpushifts_objects_are_saved(path):
    with pytest.raises(TypeError, match="not a ndarray"):
        gs.save(np.ones(3), path)


def test_a_newer_format_is_named(path):
    with mock.patch("gpushift.storage.files.VERSION", 99):
        gs.save(make_result(), path)
    with pytest.raises(ValueError, match="version 99, and needs a newer release"):
        gs.load(path)


def test_a_pickle_of_another_class_is_refused_unrun(path):
    class Touching:
        def __reduce__(self):
            return open, (str(path.with_name("touched")), "w")

    path.write_bytes(pickle.dumps(Touching()))
    with pytest.raises(ValueError, match="open, which is no part"):
        gs.load(path)
    assert not path.with_name("touched").exists()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_bytes(b""), "neither"),
        (lambda path: path.write_text("x,y\n1,2\n"), "neither"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "holds a list"),
        (lambda path: np.savez(path, x=[1]), "not one that gpushift.save wrote"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not one that gpushift.save wrote"),
        (lambda path: (gs.save(make_result(), path), path.write_bytes(path.read_bytes()[:-40])), "zip"),
    ],
)
def test_other_files_are_named(path, write, cause):
    write(path)
    with pytest.raises(ValueError, match=f"cannot load .*result.npz.*{cause}"):
        gs.load(path)
