"""Reading and writing images, videos and tables. Needs the ``cli`` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpushift.io.files import FileError as FileError
    from gpushift.io.image import Image as Image
    from gpushift.io.images import open_image as open_image
    from gpushift.io.images import read_image as read_image
    from gpushift.io.images import write_image as write_image
    from gpushift.io.table_writer import write_table as write_table
    from gpushift.io.tables import Table as Table
    from gpushift.io.tables import read_table as read_table
    from gpushift.io.video import Frame as Frame
    from gpushift.io.video import Video as Video
    from gpushift.io.video import open_video as open_video
    from gpushift.io.video_writer import VideoWriter as VideoWriter

_HOMES = {
    "FileError": "files",
    "Frame": "video",
    "Image": "image",
    "Table": "tables",
    "Video": "video",
    "VideoWriter": "video_writer",
    "open_image": "images",
    "open_video": "video",
    "read_image": "images",
    "read_table": "tables",
    "write_image": "images",
    "write_table": "table_writer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Reading a table should not pay for importing GDAL and FFmpeg.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
