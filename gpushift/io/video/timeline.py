"""Each decoded frame's number and time in its file, and whether the file ends early."""

import bisect
import heapq
import os
import re
import struct
import warnings
from collections import deque
from typing import Any

from gpushift.io.files import PathLike, read_head

# Frames that may lie between damage and the gap it leaves: 16 for reordering, and 16 decoder threads.
_DAMAGE_REACH = 32
_MAX_CLUSTER_OVERHEAD = 128  # Bytes between two blocks of an intact Matroska file.
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_RIFF_HEADER_BYTES = 8
_PES_HEADER = re.compile(rb"\0\0\x01[\xbb-\xef](..)", re.DOTALL)
_TAIL_BYTES = 2**17  # Twice the longest packet of a program stream.
_TS_PACKET_SIZES = (188, 192, 204)


class Timeline:
    """Follows the packets that go into a decoder, to place the frames that come out.

    A frame's number is the count of frames that are shown before it. Those that fail to decode are known
    from their packets. Those whose packets are lost too are estimated from the gap in time.
    """

    def __init__(self, container: Any, stream: Any, rate: float, live: bool) -> None:
        self._stream, self._period, name = stream, 1 / rate, container.format.name
        self._tick = float(stream.time_base)
        self._is_avi = name == "avi"
        self._is_indexed, self._is_matroska = "mp4" in name, "matroska" in name
        self._origin = None if live else (container.start_time or 0) / 1e6
        self._pending: list[int] = []  # A heap of the stamps of frames that have not come out.
        self._recent_dts: deque[int | None] = deque(maxlen=2 * _DAMAGE_REACH)
        self._recent_stamps: deque[int] = deque(maxlen=2 * _DAMAGE_REACH)
        self._stamps_rise = True
        self._last_dts: int | None = None
        self._offset = self._failures = self._suspect_frames = self._read_up_to = self._last_position = 0
        self._first_stamp: int | None = None
        self._number, self._time, self._duration = -1, 0.0, 0.0
        self.is_damaged = False

    def add_packet(self, packet: Any) -> None:
        """Note a packet of any stream, before it is decoded."""
        if self._is_matroska and packet.size:
            if self._read_up_to and packet.pos > self._read_up_to + _MAX_CLUSTER_OVERHEAD:
                self._suspect_frames = _DAMAGE_REACH  # The demuxer skipped bytes that it could not parse.
            start = self._read_up_to if packet.pos == self._last_position else packet.pos  # Laced audio.
            self._read_up_to, self._last_position = start + packet.size, packet.pos
        if packet.stream is not self._stream or not packet.size:
            return
        if packet.is_corrupt:
            self.add_damage()
        if packet.dts is not None:
            if self._is_avi:
                self._restamp_from_index(packet)
            self._remove_jump_back(packet)
        stamp = packet.dts if self._is_avi else packet.pts
        if stamp is not None:
            self._stamps_rise &= not self._recent_stamps or stamp >= self._recent_stamps[-1]
            self._recent_dts.append(packet.dts)
            self._recent_stamps.append(stamp)
        if stamp is not None and not packet.is_discard:
            # A recording may begin between keyframes. What comes before the first is no frame of it.
            if self._first_stamp is None and packet.is_keyframe:
                self._first_stamp = stamp
            if self._first_stamp is not None and stamp >= self._first_stamp:
                heapq.heappush(self._pending, stamp)

    def _restamp_from_index(self, packet: Any) -> None:
        """FFmpeg stamps an AVI's packets by counting them, which goes wrong once it has skipped some."""
        entries, position = self._stream.index_entries, packet.pos - _RIFF_HEADER_BYTES
        index = bisect.bisect_left(entries, position, key=lambda entry: entry.pos)
        is_listed = index < len(entries) and entries[index].pos == position
        if is_listed and (offset := entries[index].timestamp - packet.dts) > self._offset:
            self._offset = offset
            self.add_damage()

    def _remove_jump_back(self, packet: Any) -> None:
        """Where recordings were joined, the clock starts again."""
        period = round(self._period / self._tick)
        if self._last_dts is not None and packet.dts + self._offset < self._last_dts - period:
            self._offset = self._last_dts + period - packet.dts
            warnings.warn("its clock jumps back: later times go on from the jump", stacklevel=2)
        if self._offset:
            packet.dts += self._offset
            packet.pts = None if packet.pts is None else packet.pts + self._offset
        self._last_dts = packet.dts

    def add_damage(self, *, lost_frame: bool = False) -> None:
        self._suspect_frames, self._failures = _DAMAGE_REACH, self._failures + lost_frame
        self.is_damaged = True

    def add_cut(self) -> None:
        """The last frames may come after B-frames that were cut off, and that no index lists."""
        self._suspect_frames, self._is_indexed = _DAMAGE_REACH, False

    def place(self, frame: Any) -> tuple[int, float] | None:
        """The number and the time of the frame that has just come out, or None if its turn has passed."""
        stamp = self._find_stamp(frame)
        if stamp is None:  # A bare stream has no times.
            lost = self._failures
            time = self._time + self._duration + lost * self._period
        else:
            self._origin = stamp * self._tick if self._origin is None else self._origin
            time, lost = stamp * self._tick - self._origin, 0
            if self._suspect_frames and self._number >= 0 and time < self._time:
                return None  # After damage, a decoder may release frames that it had held back.
            while self._pending and self._pending[0] <= stamp:
                lost += heapq.heappop(self._pending) < stamp
            skipped = round((time - self._time) / self._period) - 1 if self._number >= 0 else lost
            if not self._suspect_frames:
                lost = min(lost, max(skipped, 0))  # Some codings have packets that are never shown.
            elif not self._is_indexed:
                lost = max(lost, skipped)
        if self._number >= 0 and round(time, 6) <= round(self._time, 6):
            time = self._time + self._duration / 2  # A repeated stamp: before the next frame's.
        self.is_damaged |= lost > 0 or frame.is_corrupt
        self._suspect_frames, self._failures = max(self._suspect_frames - 1, 0), 0
        self._number, self._time = self._number + 1 + lost, time
        self._duration = (frame.duration or 0) * self._tick or self._period
        return self._number, round(time, 6) + 0.0

    def _find_stamp(self, frame: Any) -> int | None:
        delay = self._stream.codec_context.reorder_depth
        if not (self._is_avi or (delay and self._stamps_rise)):
            return frame.pts
        # The stamps are in the order of decoding, which B-frames set apart from that of showing. A frame
        # comes out with the dts of the packet that released it, `delay` packets after its own turn.
        if frame.dts is not None and frame.dts in self._recent_dts:
            index = self._recent_dts.index(frame.dts) - delay
            if index >= 0 and self._pending and self._recent_stamps[index] >= self._pending[0]:
                return self._recent_stamps[index]
        return self._pending[0] if self._pending else frame.pts


def is_cut_short(path: PathLike, container: Any, stream: Any) -> bool:
    """Whether the file is shorter than its own structure says."""
    name, size, head = container.format.name, os.path.getsize(path), read_head(path, 4096)
    if len(entries := stream.index_entries) and entries[-1].pos + entries[-1].size > size:
        return True
    if name == "mpegts":
        return all(size % length for length in _TS_PACKET_SIZES)
    if name in ("gif", "mpeg"):
        with open(path, "rb") as file:
            file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read()
        # A GIF ends with an empty block and a semicolon.
        return _ends_inside_packet(tail) if name == "mpeg" else b"\0;" not in tail[-64:]
    stated = 0
    if name == "avi":
        stated = _RIFF_HEADER_BYTES + struct.unpack_from("<I", head, 4)[0] % (
            2**32 - 1
        )  # All ones if it was streamed.
    elif name == "asf" and 0 <= (start := head.find(_ASF_FILE_PROPERTIES)) < len(head) - 48:
        stated = struct.unpack_from("<Q", head, start + 40)[0]
    elif "matroska" in name and (segment := re.search(rb"\x18\x53\x80\x67\x01(.{7})", head, re.DOTALL)):
        stated = segment.end() + int.from_bytes(segment[1]) % (2**56 - 1)
    return size < stated


def _ends_inside_packet(tail: bytes) -> bool:
    """Whether the last pack of an MPEG program stream holds less than its packets' lengths say."""
    position = tail.rfind(b"\0\0\x01\xba")
    while 0 <= position < len(tail) and (header := _PES_HEADER.search(tail, position)):
        position = header.end() + int.from_bytes(header[1])
    return position > len(tail)
