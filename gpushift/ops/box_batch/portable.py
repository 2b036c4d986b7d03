"""Box passes on each image in turn."""

from collections.abc import Sequence

from gpushift.backend.arrays import namespace
from gpushift.backend.libraries import Array
from gpushift.ops.box import Arithmetic, Box, box_lines


def box_lines_by_image(
    lines: Array, boxes: Sequence[tuple[Box, ...]], mode: str, arithmetic: Arithmetic
) -> Array:
    """`box_lines` on (images, outer, length, inner), with one or two boxes for each image.

    Boxes that reach a neighbor either all have an edge weight, or none has.
    """
    return namespace(lines).stack(
        [box_lines(lines[image, ...], own, mode, arithmetic) for image, own in enumerate(boxes)]
    )
