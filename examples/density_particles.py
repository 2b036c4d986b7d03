"""The most probable state of a particle filter. Draws docs/pictures/density-particles.png.

A walker is ranged from two beacons on the x axis, which cannot tell it from its mirror image, and from
a third that barely can. The particles split in two, and their mean lies between, where no walker is.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gpushift as gs

BEACONS, NOISE = np.array([(0, 0), (20, 0), (10, 0.3)]), np.array([0.3, 0.3, 2.5])
STEPS, PARTICLES = 50, 5000

rng = np.random.default_rng(0)
path = np.c_[np.linspace(2, 18, STEPS), 5 + 1.5 * np.sin(np.linspace(0, 6, STEPS))]
particles = rng.uniform([0, -8], [5, 8], (PARTICLES, 2))
clouds, weights = np.empty((STEPS, PARTICLES, 2)), np.empty((STEPS, PARTICLES))
for step, position in enumerate(path):
    ranges = np.linalg.norm(position - BEACONS, axis=1) + rng.normal(0, [0.1, 0.1, 0.1])
    clouds[step] = particles + rng.normal(0, 0.5, particles.shape)
    misfit = (np.linalg.norm(clouds[step, :, None] - BEACONS, axis=2) - ranges) / NOISE
    weights[step] = np.exp(-0.5 * np.sum(misfit**2, axis=1))
    particles = rng.choice(clouds[step], PARTICLES, p=weights[step] / weights[step].sum())

modes = gs.kde_batch(clouds, 0.4, weights=weights).mode()
means = np.einsum("sn,snd->sd", weights, clouds) / weights.sum(axis=1, keepdims=True)

figure = Figure((6, 3.8), layout="constrained")
ax = figure.add_subplot(xlabel="x, metres", ylabel="y, metres")
ax.plot(*clouds[:, :30].reshape(-1, 2).T, ".", color="0.8", markersize=2, label="particles")
ax.plot(*path.T, "k-", linewidth=1, label="walker")
ax.plot(*means.T, "C1x", markersize=4, label="mean")
ax.plot(*modes.T, "C0o", markersize=4, label="mode")
ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, markerscale=1.5)
figure.savefig(Path(__file__).parents[1] / "docs/pictures/density-particles.png", dpi=80)
for name, found in (("mode", modes), ("mean", means)):
    print(f"median error of the {name}: {np.median(np.linalg.norm(found - path, axis=1)):.2f} m")
