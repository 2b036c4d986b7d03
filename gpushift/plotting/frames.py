"""Tracked boxes drawn onto video frames."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_COLORS = ((255, 214, 0), (0, 229, 255), (255, 64, 160), (118, 255, 3), (255, 145, 0), (190, 140, 255))
_LOST_COLOR = (190, 190, 190)
_MAX_NAME = 40  # Characters.
_PIXELS_PER_LINE_WIDTH = 480  # Lines thicken with the frame, so that they survive being shown small.
_FONT_SIZE = 6  # In line widths.
_CONTRAST_PERCENTILES = (0.1, 99.9)  # Hot pixels do not set the range.


class Annotator:
    """Draws on frames like `first`, which sets the contrast of deep video so that it does not flicker."""

    def __init__(self, first: np.ndarray) -> None:
        self._line = max(2, round(max(first.shape[:2]) / _PIXELS_PER_LINE_WIDTH))
        if first.dtype != np.uint8:
            sample = first[:: self._line, :: self._line].astype(np.float32)
            finite = sample[np.isfinite(sample)]
            low, high = np.percentile(finite, _CONTRAST_PERCENTILES) if finite.size else (0, 1)
            self._low, self._gain = float(low), 255 / float((high - low) or 1)

    def draw(
        self, frame: np.ndarray, targets: Iterable[tuple[int, str, Sequence[float], bool]]
    ) -> np.ndarray:
        """The frame as uint8 RGB, with each target given as its id, name, box and whether it is lost.

        A frame that is uint8 RGB is drawn on in place.
        """
        if frame.dtype != np.uint8:
            frame = np.nan_to_num((frame.astype(np.float32) - self._low) * self._gain).clip(0, 255)
            frame = frame.astype(np.uint8)
        frame = np.atleast_3d(frame)
        frame = frame[..., :3] if frame.shape[-1] >= 3 else np.dstack([frame[..., 0]] * 3)
        # The lost come first, so that they hide none that is in sight.
        for number, name, (x, y, width, height), gone in sorted(targets, key=lambda target: not target[3]):
            color = _LOST_COLOR if gone else _COLORS[number % len(_COLORS)]
            left, top, right, bottom = (round(edge) for edge in (x, y, x + width, y + height))
            outer_left, outer_top = left - self._line, top - self._line
            for edge in outer_top, bottom:
                frame[_clip_span(edge, edge + self._line), _clip_span(outer_left, right + self._line)] = color
            for edge in outer_left, right:
                frame[_clip_span(top, bottom), _clip_span(edge, edge + self._line)] = color
            tag = _render_tag(
                " ".join(name.split())[:_MAX_NAME] + (" (lost)" if gone else ""),
                color,
                _FONT_SIZE * self._line,
            )
            _paste(frame, tag, outer_top - len(tag) if outer_top >= len(tag) else bottom, outer_left)
        return frame


def _clip_span(start: int, stop: int) -> slice:
    return slice(max(start, 0), max(stop, 0))


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has few letters beyond English. Importing Matplotlib to ask for this one is slow.
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size)


@lru_cache(maxsize=4096)
def _render_tag(text: str, color: tuple[int, int, int], size: int) -> np.ndarray:
    font = _load_font(size)
    tag = Image.new("RGB", (round(font.getlength(text)) + size // 2, size + size // 3), color)
    ImageDraw.Draw(tag).text((size // 4, 0), text, "black", font)
    return np.asarray(tag)


def _paste(frame: np.ndarray, tag: np.ndarray, top: int, left: int) -> None:
    """Paste a tag, moved as far as it must be to lie in the frame."""
    tag = tag[: frame.shape[0], : frame.shape[1]]
    height, width = tag.shape[:2]
    top, left = min(max(top, 0), frame.shape[0] - height), min(max(left, 0), frame.shape[1] - width)
    frame[top : top + height, left : left + width] = tag
