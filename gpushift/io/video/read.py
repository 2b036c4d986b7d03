"""Opening a video file, a folder of images, a time-lapse TIFF or a camera."""

import os
import re
import ssl
import sys
import warnings
from contextlib import ExitStack
from typing import Any

import av

from gpushift.core.values import as_positive
from gpushift.io.files import FileError, PathLike, get_url_scheme, hide_secrets, translate_errors
from gpushift.io.formats import UNKNOWN, identify, refuse_format
from gpushift.io.video.decode import DecodedVideo
from gpushift.io.video.model import DEFAULT_RATE, Video
from gpushift.io.video.sequences import FolderVideo, TiffVideo

MAX_FPS = 10**6
STREAM_TIMEOUT = 15.0  # Seconds of silence after which a stream counts as stopped.

_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "srt", "rtp", "udp", "tcp")
_STILL_DEMUXERS = ("tty", "image2", "jpeg_pipe", "png_pipe", "webp_pipe", "bmp_pipe")
_ADVICE = "give a video file, a folder of frames, a TIFF stack or a camera"
# PyAV 18 must be told to accept tags that are not UTF-8. Later releases do so, and lack the option.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


def open_video(
    source: PathLike, *, fps: float | None = None, full_depth: bool = True, allow_url: bool = False
) -> Video:
    """Open a video, to read its frames one at a time.

    Parameters
    ----------
    source : str or path
        A local video file; a TIFF stack; a folder of images, taken in the natural order of their names;
        or ``"camera"``, ``"camera:1"`` and so on (``"camera:NAME"`` on Windows).
    fps : float, optional
        The frames a second, in place of the file's own times, or to ask of a camera. Where neither
        gives a rate, it is 30.
    full_depth : bool
        False gives 10- and 12-bit colour video as uint8, which is quicker.
    allow_url : bool
        Whether `source` may be the URL of a stream or a video, by HTTP, RTSP, RTMP, SRT, RTP, UDP or TCP.

    Returns
    -------
    Video
        Close it, or use it in a `with` block.

    Raises
    ------
    FileError
        If the source is missing or is no video and, after its last readable frame, if it is cut short.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> from gpushift import io
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with io.VideoWriter(f"{folder}/clip.mp4") as clip:
    ...         for time in (0, 0.1, 0.5):
    ...             clip.write(np.zeros((33, 45, 3), np.uint8), time)
    ...     with io.open_video(f"{folder}/clip.mp4") as video:
    ...         [(frame.time, frame.pixels.shape) for frame in video][-1]
    (0.5, (33, 45, 3))
    """
    fps = None if fps is None else as_positive(fps, "fps", MAX_FPS)
    if allow_url and get_url_scheme(source):
        return _open_stream(str(source), fps, full_depth)
    if os.path.isdir(source):
        return FolderVideo(source, fps)
    camera = None if os.path.isfile(source) else _parse_camera_name(source)
    kind = UNKNOWN if camera else identify(source)
    if kind.name == "tiff":
        return TiffVideo(source, fps)
    with ExitStack() as stack:
        container = stack.enter_context(_open_camera(source, camera, fps) if camera else _open_file(source))
        stream = container.streams.best("video")
        if (
            stream is None
            or container.format.name in _STILL_DEMUXERS
            or kind.name in ("heic", "raw", "other")
        ):
            raise refuse_format(source, UNKNOWN if kind.name == "video" else kind, "a video", _ADVICE)
        video = DecodedVideo(
            source, container, stream, None if camera else fps, full_depth, live=bool(camera)
        )
        stack.pop_all()
    return video


def _open_file(path: PathLike) -> av.container.InputContainer:
    try:
        # Neither the name nor a playlist inside the file may lead FFmpeg to the network.
        local = {"protocol_whitelist": "file"}
        return av.open(f"file:{os.path.abspath(path)}", container_options=local, **_ANY_TAGS)
    except av.FFmpegError as error:
        if (kind := identify(path)).name not in ("video", "gif"):
            raise refuse_format(path, kind, "a video", _ADVICE) from error
        raise FileError(
            path, f"is cut short or damaged, and has no index of its frames ({error.strerror})"
        ) from error


def _open_stream(url: str, fps: float | None, full_depth: bool) -> Video:
    name, scheme = hide_secrets(url), get_url_scheme(url)
    if scheme not in _SCHEMES:
        raise FileError(name, f"a stream's URL must begin with one of {', '.join(_SCHEMES)}")
    with ExitStack() as stack:
        container = stack.enter_context(_connect(scheme + url[len(scheme) :], name))
        stream: Any = container.streams.best("video")
        if stream is None or container.format.name in _STILL_DEMUXERS:
            raise FileError(name, "holds no video")
        video = DecodedVideo(name, container, stream, fps, full_depth, live=not container.duration)
        if stream.frames and not stream.codec_context.format:  # FFmpeg has read the index, but no frame.
            raise FileError(name, "has its index at its end, and the server cannot seek: download it first")
        if container.format.name == "mpjpeg" and not fps:
            warnings.warn(
                f"has no times, so {video.rate:g} frames a second are assumed: pass `fps=`", stacklevel=3
            )
        stack.pop_all()
    return video


def _connect(url: str, name: str) -> av.container.InputContainer:
    # Without "file", nothing that the server sends can lead FFmpeg to a local file.
    options = {"protocol_whitelist": ",".join([*_SCHEMES, "tls", "crypto", "httpproxy"]), "tls_verify": "1"}
    if certificates := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = certificates
    # A plain URL leaves these unused, unless it leads to an encrypted one.
    warnings.filterwarnings("ignore", "The demuxer did not use these options: .*tls_verify")
    try:
        return av.open(url, container_options=options, timeout=STREAM_TIMEOUT, **_ANY_TAGS)
    except av.error.ExitError:
        cause = f"sent no video in {STREAM_TIMEOUT:g} seconds"
    except av.FFmpegError as error:
        cause = f"cannot open the stream ({error.strerror})"
    raise FileError(name, cause)  # Not from FFmpeg's error, which holds the password.


def _open_camera(source: PathLike, name: str, fps: float | None) -> av.container.InputContainer:
    with translate_errors(source, "cannot open the camera", av.FFmpegError, ValueError):
        device, driver = _get_camera_input(name)
        options = {"framerate": f"{fps or DEFAULT_RATE:g}"} if fps or driver == "avfoundation" else {}
        return av.open(device, format=driver, options=options)


def _parse_camera_name(source: PathLike) -> str | None:
    found = re.fullmatch(r"camera(?::(.+))?|(?:/dev/video)?(\d)", os.fspath(source))
    return found and (found[1] or found[2] or "0")


def _get_camera_input(name: str) -> tuple[str, str]:
    """The device and FFmpeg's driver for it."""
    if sys.platform == "darwin":
        return name, "avfoundation"
    if sys.platform == "win32":
        return f"video={name}", "dshow"
    return f"/dev/video{name}", "v4l2"
