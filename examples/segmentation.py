"""Draw docs/pictures/segmentation.png: a photo, its superpixels, stained tissue and coins."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import gpushift as gs

SIDE = 300

panels = [
    gs.segment(data.astronaut()),
    gs.segment(data.astronaut(), n_regions=400),
    gs.segment(data.immunohistochemistry()),
    gs.segment_objects(data.coins()[:, 20:323]),
]
shrunk = [Image.fromarray(panel.overlay()).resize((SIDE, SIDE), Image.Resampling.LANCZOS) for panel in panels]
picture = Image.fromarray(np.hstack(shrunk)).quantize(256, Image.Quantize.FASTOCTREE)
picture.save(Path(__file__).parents[1] / "docs" / "pictures" / "segmentation.png", optimize=True)
