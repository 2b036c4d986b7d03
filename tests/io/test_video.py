import av
import numpy as np
import pytest

from gpushift import io
from gpushift.io import video as video_module
from tests.io.clips import write_clip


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


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "ffv1"})],
)
def test_a_video_cut_short_is_refused(tmp_path, rng, name, options):
    path = write_clip(tmp_path / name, rng.integers(0, 256, (40, 32, 32, 3), np.uint8), **options)
    assert len(read_all(path)) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(io.FileError, match=f"{name}: .*(cut short|damaged)"):
        read_all(path)


def test_a_damaged_frame_is_left_out_with_a_warning(tmp_path, picture):
    path = write_clip(tmp_path / "a.avi", [picture] * 9, codec="png", pix_fmt="rgb24")
    parts = path.read_bytes().split(b"\x89PNG")
    path.write_bytes(b"\x89PNG".join(parts[:4]) + b"junk" + b"\x89PNG".join(parts[4:]))
    with pytest.warns(UserWarning, match="damaged"):
        places = [round(frame.time * 25) for frame in read_all(path)]
    assert (places[:3], 3 in places, places[-1]) == ([0, 1, 2], False, 8)


def test_other_kinds_of_file_are_refused(tmp_path, picture):
    (tmp_path / "notes.txt").write_text("x,y\n1,2\n" * 200)
    io.write_image(tmp_path / "still.png", picture)
    io.write_image(tmp_path / "still.jpg", picture)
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
    monkeypatch.setattr(video_module, "_camera_input", {"1": (source, "lavfi")}.get)
    with io.open_video("camera:1") as camera:
        assert camera.live
        assert [frame.time for frame in camera.frames(0, 3)] == [0, 0.1, 0.2]
