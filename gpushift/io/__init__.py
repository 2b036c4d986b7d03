"""Reading and writing images, videos and tables. Needs the ``cli`` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpushift.io.files import FileError as FileError
    from gpushift.io.image.model import Image as Image
    from gpushift.io.image.read import open_image as open_image
    from gpushift.io.image.read import read_image as read_image
    from gpushift.io.image.write import write_image as write_image
    from gpushift.io.table.read import Table as Table
    from gpushift.io.table.read import read_table as read_table
    from gpushift.io.table.write import write_table as write_table
    from gpushift.io.video.model import Frame as Frame
    from gpushift.io.video.model import Video as Video
    from gpushift.io.video.read import open_video as open_video
    from gpushift.io.video.write import VideoWriter as VideoWriter

_MODULES = {
    "FileError": "files",
    "Frame": "video.model",
    "Image": "image.model",
    "Table": "table.read",
    "Video": "video.model",
    "VideoWriter": "video.write",
    "open_image": "image.read",
    "open_video": "video.read",
    "read_image": "image.read",
    "read_table": "table.read",
    "write_image": "image.write",
    "write_table": "table.write",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    # Reading a table should not pay for importing GDAL and FFmpeg.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
