"""Draw the pictures of docs/clustering.md and docs/family.md: python examples/mean_shift_family.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import gpushift as gs

rng = np.random.default_rng(0)
FAINT = {"s": 3, "c": "0.7", "linewidths": 0}


def blobs(*clusters):
    return np.concatenate([rng.normal(centre, spread, (size, 2)) for size, centre, spread in clusters])


def defaults(ax):
    points = blobs((70_000, (0, 0), 1), (3_000, (9, 2), 1), (40, (3, 9), 0.6))
    gs.mean_shift(points).plot(points, ax)
    ax.set_title("Defaults: 70,000, 3,000 and 40 points")


def crescents(labels):
    def draw(ax):
        angles = np.random.default_rng(1).triangular(-1.6, 0, 1.6, 20_000)
        points = np.c_[np.sin(angles), np.cos(angles)] * np.resize([1, 1.7], (20_000,))[:, None]
        points += rng.normal(0, 0.04, points.shape)
        gs.mean_shift(points, 0.17, kernel="gaussian", labels=labels).plot(points, ax)
        ax.set_title(f'labels="{labels}"')

    return draw


def adaptive(ax):
    points = blobs((600, (0, 0), 0.05), (500, (0.5, 0), 0.05), (400, (14, 0), 3.5))
    colors = [f"C{label}" for label in gs.mean_shift(points, adaptive=True).labels]
    zoom = ax.inset_axes((0.03, 0.68, 0.38, 0.28), xlim=(-0.3, 0.8), ylim=(-0.3, 0.3), xticks=[], yticks=[])
    for view in (ax, zoom):
        view.scatter(*points.T, c=colors, s=4, linewidths=0)
    ax.indicate_inset_zoom(zoom)
    ax.set(title="adaptive=True", xlim=(-9, 26))


def memberships(ax):
    points = blobs((1_500, (0, 0), 1), (1_400, (4, 0), 1))
    shares = gs.mean_shift(points, 2.0).memberships(points)
    dots = ax.scatter(*points.T, c=shares[:, 0], s=5, cmap="coolwarm", vmin=0, vmax=1, linewidths=0)
    ax.figure.colorbar(dots, ax=ax, label="share in cluster 0")
    ax.set_title("memberships")


def mode_tree(ax):
    values = np.r_[rng.normal(0, 0.5, 150), rng.normal(4, 0.5, 100), rng.normal(9, 0.7, 100)]
    gs.mode_tree(values, np.geomspace(0.06, 6, 80)).plot(ax)
    ax.set_title("mode_tree")


def ridges(ax):
    turns = np.sqrt(rng.uniform(9, 160, 4_000))
    points = turns[:, None] * np.c_[np.cos(turns), np.sin(turns)] + rng.normal(0, 0.6, (4_000, 2))
    ax.scatter(*points.T, **FAINT)
    ax.scatter(*gs.ridges(points, 0.9).T, s=2, linewidths=0)
    ax.set_title("ridges")


def haversine(ax):
    x, y, z = np.concatenate(
        [rng.normal(place, 0.1, (500, 3)) for place in [(-1, 0, -0.3), (0, 0, 1), (1, 0.5, 0)]]
    ).T
    points = np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]
    labels = gs.mean_shift(points, metric="haversine").labels
    ax.scatter(*np.degrees(points).T[::-1], c=[f"C{label}" for label in labels], s=5, linewidths=0)
    ax.set(
        title='metric="haversine"', xlabel="longitude", ylabel="latitude", xlim=(-180, 180), ylim=(-90, 90)
    )


def poincare(ax):
    places = np.repeat([0, 0.8, 0.8j, -0.93, -0.93 * np.exp(0.3j)], 300)
    noise = rng.normal(0, 0.1, (1_500, 2)) @ [1, 1j]
    disc = (noise + places) / (1 + places.conj() * noise)
    labels = gs.mean_shift(np.c_[disc.real, disc.imag], metric="poincare").labels
    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.7"))
    ax.scatter(disc.real, disc.imag, c=[f"C{label}" for label in labels], s=4, linewidths=0)
    ax.set(title='metric="poincare"', aspect=1)


def modal_regression(ax):
    x, at = rng.uniform(0, 10, 4_000), np.linspace(0, 10, 100)
    y = (
        np.sin(x)
        + rng.choice([0, 1], 4_000, p=[0.65, 0.35]) * np.maximum(x - 3, 0)
        + rng.normal(0, 0.3, 4_000)
    )
    ax.scatter(x, y, **FAINT)
    ax.plot(at, gs.modal_regression(x, y, at, (0.2, 0.35)), ".", markersize=4)
    ax.set(title="modal_regression", xlabel="x", ylabel="y")


def robust_scale(ax):
    residuals = np.r_[rng.normal(0, 1, 900), rng.uniform(-15, 30, 2_100)]
    scale = gs.robust_scale(residuals)
    ax.hist(residuals, 90, color="0.7")
    ax.axvspan(-scale, scale, alpha=0.3)
    ax.set(title=f"robust_scale: {scale:.2f}, truly 1", xlabel="residual")


def blurring(kind):
    def draw(ax):
        points = blobs((2_000, (0, 0), 1), (1_500, (6, 0), 1), (1_000, (3, 5), 1))
        gs.mean_shift(points, 2.0, blurring=kind).plot(points, ax)
        ax.set_title(f'blurring="{kind}"')

    return draw


def embeddings(ax):
    vectors = rng.normal(size=(5, 32))[rng.integers(5, size=5_000)] + rng.normal(0, 0.4, (5_000, 32))
    gs.mean_shift(vectors, metric="cosine").plot(vectors, ax)
    ax.set_title('metric="cosine", 32 dimensions')


def steps(ax):
    points = blobs((300, (0, 0), 1), (300, (6, 0), 1), (300, (3, 5), 1))
    ax.scatter(*points.T, **FAINT, label="points")
    for count in (1, 3):
        ax.scatter(*gs.mean_shift_steps(points, 1.0, count).T, s=4, linewidths=0, label=f"steps={count}")
    ax.legend(frameon=False, markerscale=3, loc="upper left", handletextpad=0)
    ax.set_title("mean_shift_steps")


def save(path, panels):
    rows = -(-len(panels) // 3)
    figure = Figure((12, 3.2 * rows), layout="constrained")
    for place, draw in enumerate(panels, 1):
        draw(figure.add_subplot(rows, 3, place))
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    save(folder / "clustering.png", [defaults, crescents("basin"), crescents("nearest")])
    family = [
        adaptive,
        memberships,
        mode_tree,
        ridges,
        haversine,
        poincare,
        modal_regression,
        robust_scale,
        blurring("exact"),
        blurring("grid"),
        steps,
    ]
    save(folder / "family.png", [*family, embeddings])
