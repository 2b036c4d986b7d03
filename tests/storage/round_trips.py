"""Checks that a stored result gives the answers of the original."""

import copy
import pickle
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import gpushift as gs
from gpushift.backend.arrays import to_host

DATA = Path(__file__).with_name("data")


def make_blobs(count, dimensions=2, seed=0):
    """Three clusters, at the same places for any count and seed."""
    centers = np.random.default_rng(5).normal(0, 7, (3, dimensions))
    return np.random.default_rng(seed).normal(size=(count, dimensions)) + centers[np.arange(count) % 3]


def on_host(answers):
    return {
        key: to_host(value) if hasattr(value, "device") else np.array(value) for key, value in answers.items()
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in on_host(expected).items():
        tolerance = 1e-5 if value.dtype == np.float32 else 1e-7
        assert_allclose(on_host(found)[key], value, tolerance, 1e-9, err_msg=key, strict=True)


def assert_round_trips(result, ask, tmp_path):
    """`ask(result)` gives a dict of arrays and numbers."""
    expected, data = ask(result), pickle.dumps(result)
    assert data.count(b"gpushift") == 1
    gs.save(result, tmp_path / "result.npz")
    for again in gs.load(tmp_path / "result.npz"), pickle.loads(data), copy.copy(result):
        assert type(again) is type(result)
        assert_same(ask(again), expected)


def assert_loads_on(backend, result, ask, tmp_path):
    """From NumPy to this kind of array, where every array in the answers must be, and back."""
    gs.save(result, tmp_path / "result.npz")
    there = gs.load(tmp_path / "result.npz", like=backend.sample)
    found = {
        key: backend.host(value) if hasattr(value, "device") else value for key, value in ask(there).items()
    }
    assert_same(found, ask(result))
    gs.save(copy.deepcopy(there), tmp_path / "result.npz")
    assert_same(ask(gs.load(tmp_path / "result.npz")), ask(result))


def load_answers(feature, name):
    """What gpushift 0.1.0 answered for the object in data/NAME.pickle."""
    with np.load(DATA / f"expected_{feature}.npz") as arrays:
        return {key.partition("/")[2]: arrays[key] for key in arrays if key.partition("/")[0] == name}
