"""Small videos made directly with PyAV."""

from fractions import Fraction

import av


def write_clip(
    path,
    frames,
    milliseconds=None,
    *,
    codec="libx264",
    pix_fmt="yuv444p",
    turn=None,
    keyframe_interval=250,
    **options,
):
    with av.open(f"file:{path}", "w", container_options=options) as container:
        stream = container.add_stream(codec, 25, {"crf": "5", "preset": "veryfast"} if "264" in codec else {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.gop_size = keyframe_interval
        if turn:
            stream.set_display_rotation(**turn)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray16le")
            frame.pts = milliseconds[number] if milliseconds else 40 * number
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
