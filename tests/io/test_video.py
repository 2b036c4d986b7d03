import av
import numpy as np
import pytest
import tifffile

from gpushift import io
from gpushift.io.video import read as video_module
from tests.io.clips import write_clip
from tests.io.samples import DATA, cut


def read_all(source, **options):
    with io.open_video(source, **options) as video:
        return list(video)


@pytest.fixture
def picture():
    pixels = np.full((33, 47, 3), 40, np.uint8)
    pixels[:10, :20] = 220, 30, 60
    return pixels


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(float) - expected).mean() < 3


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path, picture):
    path = write_clip(tmp_path / "in.mkv", [picture] * 2)
    assert b"Lavf" in path.read_bytes()  # The tag that names the encoder.
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9vf"))
    assert len(read_all(path)) == 2


def test_uneven_times_and_odd_sizes_survive_reading_and_writing(tmp_path, picture):
    frames = read_all(write_clip(tmp_path / "in.mp4", [picture] * 5, [0, 33, 66, 400, 410]))
    with io.VideoWriter(tmp_path / "out.mp4") as out:
        for frame in frames:
            out.write(frame.pixels, frame.time)
    with av.open(tmp_path / "out.mp4") as container:
        written = list(container.decode(video=0))
    assert (
        [frame.time for frame in written] == [frame.time for frame in frames] == [0, 0.033, 0.066, 0.4, 0.41]
    )
    assert_alike(written[-1].to_ndarray(format="rgb24"), picture)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_is_honoured(tmp_path, picture, degrees, mirrored):
    path = write_clip(tmp_path / "turned.mp4", [picture] * 2, turn={"degrees": degrees, "hflip": mirrored})
    expected = np.rot90(picture, degrees // 90)
    assert_alike(read_all(path)[1].pixels, expected[:, ::-1] if mirrored else expected)


def test_deep_video_keeps_its_depth(tmp_path, picture, rng):
    ten_bits = read_all(write_clip(tmp_path / "ten.mp4", [picture], pix_fmt="yuv444p10le"))[0].pixels
    assert ten_bits.dtype == np.uint16
    assert_alike(ten_bits / 257, picture)
    heat = rng.integers(3000, 3100, (2, 8, 10), np.uint16)
    frames = read_all(write_clip(tmp_path / "heat.mkv", heat, codec="ffv1", pix_fmt="gray16le"))
    np.testing.assert_array_equal([frame.pixels for frame in frames], heat)


def test_a_wrong_frame_count_loses_no_frame(tmp_path, picture):
    path = write_clip(tmp_path / "parts.mp4", [picture] * 20, frag_duration="150000")
    with io.open_video(path) as video:
        assert video.expected_frames < 20
        assert [frame.number for frame in video.frames(17)] == [17, 18, 19]


def numbered(count):
    """Frames whose brightness tells their number, with noise to give each packet some size."""
    noise = np.random.default_rng(0).integers(0, 40, (count, 32, 48, 3))
    return (noise + 4 * np.arange(count).reshape(-1, 1, 1, 1)).astype(np.uint8)


def shown_number(frame):
    return round((frame.pixels.mean() - 19.5) / 4)


@pytest.mark.parametrize("fraction", [0.67, 0.99])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.flv", {}),
        ("a.avi", {"codec": "ffv1"}),
        ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"}),
        ("a.wmv", {"codec": "wmv2", "pix_fmt": "yuv420p"}),
        ("a.mpg", {"codec": "mpeg2video", "pix_fmt": "yuv420p"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*damaged")
def test_a_video_cut_short_gives_its_frames_and_then_raises(tmp_path, name, options, fraction):
    path = write_clip(tmp_path / name, numbered(50), **options)
    assert [frame.number for frame in read_all(path)] == list(range(50))
    frames = []
    with pytest.raises(io.FileError, match=f"{name}: is cut short after frame"):
        frames.extend(io.open_video(cut(path, fraction)))
    assert len(frames) > 20
    assert all(frame.number == round(25 * frame.time) for frame in frames)


def test_an_mp4_without_its_index_is_refused(tmp_path):
    with pytest.raises(io.FileError, match="cut short"):
        read_all(cut(write_clip(tmp_path / "a.mp4", numbered(20)), 0.67))


def test_a_damaged_frame_keeps_its_number(tmp_path, picture):
    path = write_clip(tmp_path / "a.avi", [picture] * 9, codec="mjpeg", pix_fmt="yuvj444p")
    with av.open(path) as container, path.open("r+b") as file:
        packet = list(container.demux())[3]
        file.seek(packet.pos)
        file.write(bytes(packet.size))
    with pytest.warns(UserWarning, match="damaged") as caught:
        frames = read_all(path)
    assert "damaged frame 3" in str(caught[0].message)
    assert (
        [frame.number for frame in frames] == [round(f.time * 25) for f in frames] == [0, 1, 2, *range(4, 9)]
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_numbers_stay_true_after_a_stretch_of_damage(tmp_path, name):
    path = write_clip(tmp_path / name, numbered(50), keyframe_interval=10)
    content = bytearray(path.read_bytes())
    start, stop = int(0.3 * len(content)), int(0.4 * len(content))
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)
    with pytest.warns(UserWarning, match="damaged"):
        frames = read_all(path)
    assert len(frames) < 50
    assert (
        [frame.number for frame in frames[-20:]] == list(map(shown_number, frames[-20:])) == [*range(30, 50)]
    )


def test_joined_recordings_go_on_in_time(tmp_path):
    path = write_clip(tmp_path / "a.ts", numbered(20))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.warns(UserWarning, match="clock jumps back|damaged"):
        frames = read_all(path)
    assert [(frame.number, round(25 * frame.time)) for frame in frames] == [(n, n) for n in range(40)]


@pytest.mark.parametrize(
    ("name", "rate"), [("b_frames.avi", 30), ("bare.h264", 60), ("oblong_pixels.mp4", 30)]
)
@pytest.mark.parametrize("fps", [None, 12.5])
def test_times_are_true_and_a_given_rate_wins(name, rate, fps):
    with io.open_video(DATA / name, fps=fps) as video:
        np.testing.assert_allclose([frame.time for frame in video], np.arange(30) / (fps or rate), atol=1e-6)
        assert video.rate == (fps or rate)


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({"imagej": True, "metadata": {"axes": "TYX", "finterval": 2, "tunit": "min"}}, [0, 120, 240]),
        ({"ome": True, "metadata": {"axes": "TYX", "Plane": {"DeltaT": [5, 6, 9.5]}}}, [0, 1, 4.5]),
        ({"compression": "zlib", "photometric": "minisblack"}, [0, 1 / 30, 2 / 30]),
    ],
)
def test_a_time_lapse_tiff_is_a_video(tmp_path, rng, monkeypatch, options, times):
    monkeypatch.setattr("gpushift.io.image.model.MAX_PIXELS", 8 * 9)  # The limit is for a frame.
    tifffile.imwrite(
        path := tmp_path / "a.tif", stack := rng.integers(0, 4096, (3, 8, 9), np.uint16), **options
    )
    frames = read_all(path)
    np.testing.assert_array_equal([frame.pixels for frame in frames], stack)
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert [frame.time for frame in read_all(path, fps=2)] == [0, 0.5, 1]


def test_other_kinds_of_file_are_refused(tmp_path, picture):
    (tmp_path / "notes.txt").write_text("x,y\n1,2\n" * 200)
    io.write_image(tmp_path / "still.png", picture)
    io.write_image(tmp_path / "still.jpg", picture)
    io.write_image(tmp_path / "still.tif", picture)
    for path in tmp_path.iterdir():
        with pytest.raises(io.FileError, match="not a video"):
            read_all(path)


def test_a_name_is_only_a_name(tmp_path, monkeypatch, picture):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "concat:a.mp4", [picture])
    assert len(read_all("concat:a.mp4")) == 1
    with pytest.raises(io.FileError, match="no such file"):
        read_all("file:concat:a.mp4")


def test_a_folder_is_read_in_natural_order(tmp_path, picture):
    for number in (10, 2, 1):
        io.write_image(tmp_path / f"frame{number}.PNG", np.full((4, 6), number, np.uint8))
    (tmp_path / "._frame1.png").write_text("macOS leaves these")
    frames = read_all(tmp_path, fps=4)
    assert [(frame.time, frame.pixels[0, 0]) for frame in frames] == [(0, 1), (0.25, 2), (0.5, 10)]
    io.write_image(tmp_path / "frame11.png", picture)
    with pytest.raises(io.FileError, match=r"frame11.png: .*frames before it"):
        read_all(tmp_path)


def test_a_camera_streams_from_time_zero(monkeypatch):
    source = "testsrc=size=32x24:rate=10,setpts=PTS+500/TB"
    monkeypatch.setattr(video_module, "_get_camera_input", {"1": (source, "lavfi")}.get)
    with io.open_video("camera:1") as camera:
        assert camera.live
        assert [frame.time for frame in camera.frames(0, 3)] == [0, 0.1, 0.2]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_b_frames_that_were_copied_without_their_times(tmp_path, name):
    with av.open(DATA / "b_frames.avi") as source, av.open(tmp_path / name, "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream, packet.pts = stream, packet.dts
            copy.mux(packet)
    frames = read_all(tmp_path / name)
    assert [(frame.number, round(30 * frame.time)) for frame in frames] == [(n, n) for n in range(30)]
