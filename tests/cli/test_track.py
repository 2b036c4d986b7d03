import signal
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile

import gpushift as gs
from gpushift import io
from gpushift.io.video import read as video_module
from gpushift.plotting.frames import Annotator
from tests.cli.tracks import MILLISECONDS, box, frames, rows, scene
from tests.io.clips import write_clip
from tests.io.samples import DATA, cut, file_size_limit

pytestmark = pytest.mark.usefixtures("clip")


def test_tracks_are_the_librarys_with_real_times_and_safe_names(gpushift):
    gpushift("track clip.mp4 --box red=10,20,16,16 --box '=Zoë, 2=90,30,16,16' -o out --device cpu")
    first, *rest = frames("clip.mp4")
    tracker = gs.Tracker(first.pixels, boxes := [[10, 20, 16, 16], [90, 30, 16, 16]])
    expected = np.vstack([boxes, *(tracker.update(frame.pixels).boxes for frame in rest)])
    table = rows()
    np.testing.assert_allclose([box(row) for row in table], expected, atol=0.006)
    np.testing.assert_allclose([box(row)[:2] for row in table[-2:]], [[28, 20], [90, 39]], atol=4)
    assert [(row["id"], row["name"], row["lost"]) for row in table[-2:]] == [
        ("0", "red", "0"),
        ("1", "'=Zoë, 2", "0"),
    ]
    assert [float(row["time"]) for row in table[::2]] == [time / 1000 for time in MILLISECONDS]

    drawn = frames("out/tracks.mp4")
    assert [frame.time for frame in drawn] == [time / 1000 for time in MILLISECONDS]
    assert drawn[0].pixels.shape == (81, 121, 3)
    np.testing.assert_allclose(drawn[0].pixels[36:38, 12:24].mean((0, 1)), (255, 214, 0), atol=40)


def test_start_end_and_late_targets(gpushift):
    gpushift("track clip.mp4 --box 90,35,16,16@5 --box 16,20,16,16 --start 3 --end 6 --no-video -o out")
    assert [row["frame"] + row["name"][-1] for row in rows()] == ["30", "40", "50", "51", "60", "61"]
    assert [path.name for path in Path("out").iterdir()] == ["tracks.csv"]


def test_a_folder_of_deep_grey_frames(gpushift):
    for number in range(4):
        io.write_image(f"frames/{number}.tif", scene(number)[..., 0].astype(np.uint16) + 3000)
    gpushift("track frames --box 10,20,16,16 --fps 2 -o out")
    assert [float(row["time"]) for row in rows()] == [0, 0.5, 1, 1.5]
    stretched = frames("out/tracks.mp4")[0].pixels
    assert stretched[28, 18, 0] > 200 > 100 > stretched[70, 60, 0]


def test_preview_needs_no_box(gpushift):
    assert gpushift("track clip.mp4 --preview --start 2 -o out --json").results[0]["outputs"] == [
        "out/preview-2.png"
    ]
    pixels = io.read_image("out/preview-2.png").colors.astype(int)
    assert (pixels[..., 0] - pixels[..., 1] > 150).mean() > 0.01  # The red square.


@pytest.mark.parametrize(
    ("name", "source", "status"),
    [
        ("SIGINT", "clip.mp4", 130),
        ("SIGTERM", "clip.mp4", 143),
        ("SIGHUP", "clip.mp4", 129),
        ("SIGINT", "camera", 0),
        ("SIGTERM", "camera", 0),
        ("SIGHUP", "camera", 129),
    ],
)
@pytest.mark.usefixtures("default_signals")
def test_a_signal_keeps_all_that_was_tracked(gpushift, monkeypatch, name, source, status):
    kind = getattr(signal, name)
    update, calls = gs.Tracker.update, iter(range(100))

    def interrupted(self, frame):
        if next(calls) == 3:
            signal.raise_signal(kind)
        return update(self, frame)

    monkeypatch.setattr(gs.Tracker, "update", interrupted)
    monkeypatch.setattr(video_module, "_get_camera_input", lambda _: ("testsrc=size=64x48", "lavfi"))
    before = signal.getsignal(kind)
    outcome = gpushift(f"track {source} --box 10,20,16,16 -o out", status)
    assert outcome.refused(name, "up to frame 4 are kept") if status else not outcome.err
    assert len(rows()) == len(frames("out/tracks.mp4")) == 5
    assert signal.getsignal(kind) is before


def test_memory_does_not_grow_with_the_length(gpushift, monkeypatch):
    monkeypatch.setattr(video_module, "_get_camera_input", lambda _: ("testsrc=size=161x121", "lavfi"))
    peaks = []
    for end in (2, 20, 200):
        tracemalloc.start()
        gpushift(f"track camera --box 10,20,16,16 --end {end} -o out --overwrite")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 15 * 161 * 121 * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--preview"),
        ("--box 1,2,3", "give 4 numbers"),
        ("--box 1,2,nan,4", "give 4 numbers"),
        ("--box 500,2,3,4", "outside the 121x81 frame"),
        ("--box 1,2,0,4", "no area"),
        ("--box 1,2,3,4 --start 10", "ends before --start 10"),
        ("--box 1,2,3,4@1 --start 2", "not between"),
    ],
)
def test_bad_options_leave_nothing(gpushift, options, cause):
    assert gpushift(f"track clip.mp4 {options} -o out", None).refused(cause)
    assert not Path("out").exists()


def test_a_hangup_that_nohup_ignores_stops_nothing(gpushift, monkeypatch):
    update = gs.Tracker.update
    monkeypatch.setattr(
        gs.Tracker, "update", lambda *args: signal.raise_signal(signal.SIGHUP) or update(*args)
    )
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        gpushift("track clip.mp4 --box 10,20,16,16 -o out")
    finally:
        signal.signal(signal.SIGHUP, before)
    assert len(rows()) == 10


def test_a_cut_video_keeps_its_tracks(gpushift, tmp_path):
    cut(write_clip(tmp_path / "cut.mkv", [scene(number) for number in range(30)], codec="ffv1"), 0.5)
    outcome = gpushift("track cut.mkv --box 10,20,16,16 -o out --json", 3)
    last = rows()[-1]["frame"]
    assert outcome.refused("cut.mkv: is cut short", f"up to frame {last} are kept")
    assert 10 < len(rows()) == len(frames("out/tracks.mp4")) < 30
    assert {"outputs", "error"} <= outcome.results[0].keys()


def test_the_shape_of_pixels_is_kept_and_a_given_rate_wins(gpushift):
    gpushift(f"track '{DATA}/oblong_pixels.mp4' --box 10,20,16,16 --fps 10 -o out")
    with av.open("out/tracks.mp4") as container:
        stream = container.streams.video[0]
        assert (
            stream.codec_context.width * stream.sample_aspect_ratio / stream.codec_context.height
            == pytest.approx(16 / 9)
        )
    assert float(rows()[-1]["time"]) == frames("out/tracks.mp4")[-1].time == 2.9


def test_a_time_lapse_of_two_channels_and_several_slices(gpushift):
    stack = np.zeros((10, 3, 2, 81, 121), np.uint16)
    stack[:, 1, 1] = [scene(number)[..., 0] for number in range(10)]
    tifffile.imwrite("cells.tif", stack, imagej=True, metadata={"axes": "TZCYX", "finterval": 600})
    assert "maximum over its 3 slices" in gpushift("track cells.tif --box 10,20,16,16 -o out").err
    np.testing.assert_allclose(box(rows()[-1])[:2], [28, 20], atol=4)
    assert (float(rows()[-1]["time"]), frames("out/tracks.mp4")[-1].time) == (5400, 0.9)


def test_a_disk_that_is_full_from_the_start(gpushift):
    with file_size_limit(0):
        outcome = gpushift("track clip.mp4 --box 10,20,16,16 -o out", 1)
    assert not Path("out").exists(), outcome.err


@pytest.mark.parametrize(("options", "culprit"), [("", "tracks.mp4"), ("--no-video", "tracks.csv")])
def test_a_disk_that_fills_up_keeps_the_tables(gpushift, options, culprit):
    write_clip(Path("long.mp4"), [scene(number % 10) for number in range(200)])
    command = "track long.mp4 --box 10,20,16,16 --box 90,30,16,16 --mot"
    gpushift(f"{command} --no-video -o wanted")
    with file_size_limit(Path("wanted/tracks.csv").stat().st_size // 2 if options else 30_000):
        outcome = gpushift(f"{command} {options} -o out --json", 3)
    last = int(rows()[-1]["frame"])
    assert outcome.refused(f"out/{culprit}: cannot be written", f"up to frame {last} are kept")
    assert rows() == rows("wanted")[: 2 * last + 2]
    kept = ["out/tracks.csv", "out/tracks.txt"]
    assert sorted(map(str, Path("out").iterdir())) == outcome.results[0]["outputs"] == kept


def test_a_lost_target_hides_none_in_sight():
    seen, lost = (0, "seen", [30, 30, 40, 30], False), (1, "lost", [30, 30, 40, 30], True)
    assert Annotator(scene(0)).draw(scene(0), [seen, lost])[60, 50].tolist() == [255, 214, 0]
