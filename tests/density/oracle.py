"""Densities by brute force, sharing no code with the package."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy import integrate, special

DATA = Path(__file__).parent / "data"
R = json.loads((DATA / "r_reference.json").read_text())
FAITHFUL = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1)
COLUMNS = {
    "eruptions": FAITHFUL[:, 0],
    "waiting": FAITHFUL[:, 1],
    "precip": np.loadtxt(DATA / "precip.csv", skiprows=1),
}
PROFILES = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "epanechnikov": lambda r: (1 - r**2) * (r <= 1),
    "biweight": lambda r: (1 - r**2) ** 2 * (r <= 1),
    "triweight": lambda r: (1 - r**2) ** 3 * (r <= 1),
    "triangular": lambda r: (1 - r) * (r <= 1),
    "uniform": lambda r: 1.0 * (r <= 1),
    "cosine": lambda r: np.cos(np.pi * r / 2) * (r <= 1),
    "exponential": lambda r: np.exp(-r),
}


@cache
def mass(kernel, dimensions):
    end = 100 if kernel in ("gaussian", "exponential") else 1
    radial = integrate.quad(lambda r: PROFILES[kernel](r) * r ** (dimensions - 1), 0, end, epsabs=0)[0]
    return radial * 2 * np.pi ** (dimensions / 2) / special.gamma(dimensions / 2)


def exact(queries, points, bandwidth, weights=None, kernel="gaussian", factors=1.0):
    points = np.reshape(points, (len(points), -1)).astype(np.float64)
    dimensions = points.shape[1]
    matrix = np.array(bandwidth) if np.ndim(bandwidth) == 2 else np.eye(dimensions) * np.square(bandwidth)
    offsets = np.reshape(queries, (-1, 1, dimensions)) - points
    radii = np.sqrt(np.sum(offsets @ np.linalg.inv(matrix) * offsets, axis=2)) / factors
    heights = np.average(PROFILES[kernel](radii) / factors**dimensions, axis=1, weights=weights)
    return heights / mass(kernel, dimensions) / np.sqrt(np.linalg.det(matrix))


def nodes(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def on_grid(axes, *args, **kwargs):
    return exact(nodes(axes), *args, **kwargs).reshape([len(axis) for axis in axes])


def integral(values, axes):
    for axis in reversed(axes):
        values = np.trapezoid(values, axis)
    return values


def assert_near_peak(found, expected, share):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.max(expected))
