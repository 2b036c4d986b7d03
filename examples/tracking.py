"""Draw docs/pictures/tracking.jpg. Run as `python -m examples.tracking`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from skimage import data

import gpushift as gs

table, face = Image.fromarray(data.coffee()), Image.fromarray(data.astronaut()[40:190, 160:290])


def frame_at(time: int) -> np.ndarray:
    """The face comes nearer, is gone from frame 40, and returns elsewhere in frame 50."""
    frame, width = table.copy(), round(50 * 1.015 ** min(time, 40))
    corner = (30 + 4 * time, 40 + 2 * time) if time < 40 else (480, 270)
    if not 40 <= time < 50:
        frame.paste(face.resize((width, width * 6 // 5)), corner)
    return np.asarray(frame)


tracker = gs.Tracker(frame_at(0), [30, 40, 50, 60])
tracks = {time: tracker.update(frame_at(time)) for time in range(1, 60)}

figure = Figure((10, 2), layout="constrained")
for axes, time in zip(figure.subplots(1, 4), (1, 39, 45, 59), strict=True):
    _, [(x, y, width, height)], [score], [lost] = tracks[time]
    axes.imshow(frame_at(time))
    axes.add_patch(Rectangle((x, y), width, height, fill=False, color="cyan", lw=2, ls=":" if lost else "-"))
    axes.set_title(f"Frame {time}: score {score:.2f}{', lost' * bool(lost)}", fontsize=10)
    axes.set_axis_off()
figure.savefig(Path(__file__).parents[1] / "docs/pictures/tracking.jpg", pil_kwargs={"quality": 80})
