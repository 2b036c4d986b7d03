"""Run every job on one photo, and on a clip made from it: python examples/demo.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from skimage import data

import gpushift as gs
from gpushift import io
from gpushift.plotting.frames import Annotator

FRAMES, RATE = 90, 30
EYE = np.array([135.0, 82.0, 72.0, 68.0])  # x, y, width, height in the photo


def host(array):
    return gs.to_device(array, "cpu")


def clip(photo):
    """The photo as a swaying, zooming camera would see it, with the eye's true box."""
    centre = np.array(photo.shape[1::-1]) / 2
    for turn in np.linspace(0, 2 * np.pi, FRAMES):
        zoom = 1.2 - 0.2 * np.cos(turn)
        shift = centre * (1 - zoom) + (110 * np.sin(turn / 2) ** 2, 35 * np.sin(turn))
        offset = (*(-shift[::-1] / zoom), 0)
        frame = ndimage.affine_transform(photo, (1 / zoom, 1 / zoom, 1), offset, order=1, mode="reflect")
        yield frame, EYE * zoom + (*shift, 0, 0)


def blur(photo, axes):
    axes.imshow(host(gs.blur(gs.to_device(photo), 6)))
    return "blur, σ = 6"


def ranklets(photo, axes):
    vertical, _, _ = host(gs.ranklets(gs.to_device(photo[..., 1]), 8))
    axes.imshow(vertical, "RdBu_r", vmin=-1, vmax=1)
    return "ranklets, vertical, size 8"


def density(photo, axes):
    red, green, blue = photo.reshape(-1, 3).T.astype(np.float32)
    colours = np.column_stack([green, red - blue])
    gs.kde(gs.to_device(colours), 3).plot(axes, labels=["green", "red − blue"])
    return "kde of the pixels' colours"


def segmentation(photo, axes):
    regions = gs.segment(gs.to_device(photo), scale=0.5)
    axes.imshow(host(regions.overlay()))
    return f"segment: {regions.count} regions"


def clustering(photo, axes):
    clusters = gs.mean_shift(gs.to_device(photo.reshape(-1, 3)), 12, min_size=200)
    axes.imshow(host(clusters.centers)[host(clusters.labels)].reshape(photo.shape) / 255)
    return f"mean_shift: {len(clusters.centers)} colours"


def tracking(photo, axes, video):
    frames, truth = zip(*clip(photo), strict=True)
    tracker, annotator = gs.Tracker(frames[0], [truth[0]], device="auto"), Annotator(frames[0])
    centres = []
    with io.VideoWriter(video, rate=RATE, overwrite=True) as writer:
        for index, frame in enumerate(frames):
            found = tracker.update(frame).to_host()
            writer.write(annotator.draw(frame, [(0, "eye", found.boxes[0], found.lost[0])]), index / RATE)
            centres.append(found.boxes[0, :2] + found.boxes[0, 2:] / 2)
    axes.imshow(frames[FRAMES // 2])
    axes.plot(*np.transpose(centres), "c")
    error = np.linalg.norm(centres - np.array([box[:2] + box[2:] / 2 for box in truth]), axis=1).mean()
    return f"Tracker: {error:.1f} pixels off on average"


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    photo = data.chelsea()  # By Stefan van der Walt, CC0.
    pictures = []
    for job in (blur, ranklets, density, tracking, segmentation, clustering):
        figure = Figure((5, 3.6), layout="constrained")
        axes = figure.add_subplot()
        axes.axis(job is density)
        title = job(photo, axes, folder / "tracking.mp4") if job is tracking else job(photo, axes)
        figure.suptitle(title)
        figure.savefig(folder / f"{job.__name__}.png")
        pictures.append(np.asarray(Image.open(folder / f"{job.__name__}.png").convert("RGB")))
        print(title, flush=True)
    Image.fromarray(np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])])).save(
        folder / "overview.jpg"
    )
    print(f"Look at overview.jpg and tracking.mp4 in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "demo-output"))
