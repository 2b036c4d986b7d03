"""The seeded points that benchmarks share."""

import numpy as np


def blobs(count: int, dimensions: int = 2, clusters: int = 5, reach: float = 10) -> np.ndarray:
    """Unit Gaussians of equal weight, whose centres are within `reach` of zero along each axis."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-reach, reach, (clusters, dimensions))
    return centres[rng.integers(clusters, size=count)] + rng.normal(size=(count, dimensions))


def embeddings(count: int, axes: int, clusters: int = 12) -> np.ndarray:
    vectors = blobs(count, axes, clusters)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("float32")
