"""The names that tables and data frames give to the columns of boxes."""

import itertools
import re
from collections.abc import Iterable

# Names are in lower case, with only letters and digits. Of each list, the first that a table has counts:
# beside a box's own columns, x and y are often its centre, and width and height the image's.
_CORNERS = ("x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom")
_ORIGINS = ("bbleft bbtop", "bboxleft bboxtop", "bboxx bboxy", "left top", "xmin ymin", "x1 y1", "x y")
_SIZES = ("bbwidth bbheight", "bboxwidth bboxheight", "bboxw bboxh", "w h", "width height")
_OTHERS = {
    "frame": "frame frameid frameindex frameidx framenumber framenum frameno",
    "confidence": "confidence conf score confidences scores probability prob",
    "id": "trackid trackerid objectid id",
    "name": "name classname label class classid",
}
BOX = ("x", "y", "width", "height")
CORNERS = ("x", "y", "right", "bottom")


def simplify_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def find_box_columns(names: Iterable[object]) -> dict[str, int]:
    """The column of each field, beginning with those of BOX or of CORNERS. Empty if there is no box."""
    found = list(map(simplify_name, names))
    layouts = [(CORNERS, layout) for layout in _CORNERS]
    layouts += [(BOX, " ".join(pair)) for pair in itertools.product(_ORIGINS, _SIZES)]
    for fields, layout in layouts:
        if set(layout.split()) <= set(found):
            columns = dict(zip(fields, map(found.index, layout.split()), strict=True))
            for field, usual in _OTHERS.items():
                if name := next(filter(found.__contains__, usual.split()), None):
                    columns[field] = found.index(name)
            return columns
    return {}
