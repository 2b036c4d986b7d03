import csv
import signal
import threading
import time
import traceback
import tracemalloc
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile

import gpushift as gs
from gpushift import io
from gpushift.io.files import hide_secrets
from gpushift.io.video import read as video_module
from gpushift.plotting.frames import Annotator
from tests.io.clips import write_clip
from tests.io.samples import DATA, cut, file_size_limit

MILLISECONDS = [0, 30, 60, 200, 230, 260, 300, 500, 530, 560]


def scene(number):
    """A red square moves right, and a green one moves down."""
    frame = np.random.default_rng(0).integers(60, 120, (81, 121, 3), np.uint8)
    frame[20:36, 10 + 2 * number : 26 + 2 * number] = 230, 20, 20
    frame[30 + number : 46 + number, 90:106] = 20, 230, 20
    return frame


@pytest.fixture(autouse=True)
def clip(tmp_path):
    return write_clip(tmp_path / "clip.mp4", [scene(number) for number in range(10)], MILLISECONDS)


def rows(folder="out"):
    with open(f"{folder}/tracks.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def frames(path):
    with io.open_video(path) as video:
        return list(video)


def box(row):
    return [float(row[name]) for name in ("x", "y", "width", "height")]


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


def red(number):
    return [10 + 2 * number, 20, 16, 16]


def green(number):
    return [90, 30 + number, 16, 16]


def write_rows(name, lines, separator=","):
    Path(name).write_text("".join(separator.join(map(str, line)) + "\n" for line in lines), encoding="utf-8")


def write_mot(name="det.txt"):
    """The detector runs on every third frame, and finds green from the second time on."""
    found = [(n, place(n)) for n in (0, 3, 6, 9) for place in (green, red) if n or place is red]
    write_rows(name, [(n + 1, -1, *place, 0.9, -1, -1, -1) for n, place in found])
    return found


def test_detections_start_targets_and_mot_output_counts_from_1(gpushift):
    write_mot()
    outcome = gpushift("track clip.mp4 --detections det.txt --mot -o out --json")
    assert outcome.results[0]["found"] == {"frames": 10, "targets": 2}
    table, mot = rows(), np.loadtxt("out/tracks.txt", delimiter=",")
    assert [(row["frame"], row["id"], row["detection"]) for row in table[:6]] == [
        *(("0", "0", "0"), ("1", "0", ""), ("2", "0", "")),
        *(("3", "0", "2"), ("3", "1", "1"), ("4", "0", "")),
    ]
    np.testing.assert_allclose([box(row) for row in table[-4:-2]], [red(8), green(8)], atol=2)
    wanted = [
        [int(row["frame"]) + 1, int(row["id"]) + 1, *box(row), float(row["score"]), -1, -1, -1]
        for row in table
    ]
    np.testing.assert_array_equal(mot, wanted)
    assert len(frames("out/tracks.mp4")) == 10


@pytest.mark.parametrize("layout", ["sizes", "corners", "centres", "MOTChallenge"])
def test_a_table_of_detections_gives_the_same_tracks(gpushift, layout):
    found = write_mot()[::-1]
    lines = {
        "sizes": [("Frame", "X", "Y", "W", "H", "Score"), *((n, *place, "0,9") for n, place in found)],
        "corners": [
            ("class", "xmin", "ymin", "xmax", "ymax", "width", "height", "frame"),
            *(("toy", x, y, x + w, y + h, 121, 81, n) for n, (x, y, w, h) in found),
        ],
        "centres": [
            ("frame", "x", "y", "x0", "y0", "x1", "y1"),
            *((n, x + w / 2, y + h / 2, x, y, x + w, y + h) for n, (x, y, w, h) in found),
        ],
        "MOTChallenge": [
            ("frame", "id", "bb_left", "bb_top", "bb_width", "bb_height", "conf", "x", "y", "z"),
            *((n + 1, -1, *place, -1, -1, -1, -1) for n, place in found),
        ],
    }
    write_rows("found.csv", lines[layout], ";")
    gpushift("track clip.mp4 --detections det.txt --no-video -o wanted")
    gpushift("track clip.mp4 --detections found.csv --no-video -o out")
    assert [box(row) for row in rows()] == [box(row) for row in rows("wanted")]
    assert rows()[-1]["name"] == ("toy 1" if layout == "corners" else "target 1")


def test_columns_that_are_not_understood_are_reported(gpushift):
    write_rows("det.csv", [("frame", "x", "y", "w", "h", "certainty"), (0, *red(0), 0.2)])
    (result,) = gpushift("track clip.mp4 --detections det.csv --no-video -o out --json").results
    assert result["left_out"] == {"columns": {"certainty": "not used"}}


@pytest.mark.parametrize("step", [1, 3])
def test_a_target_retires_while_the_detector_sees_nothing(gpushift, step):
    """A second red square comes to the place of the first, long after that has gone."""
    seen = [*range(0, 12, step), *range(48, 60, step)]
    write_clip(Path("door.mp4"), [scene(0) // (1 if n < 12 or n >= 48 else 255) for n in range(60)])
    write_rows("det.txt", [(n + 1, -1, *red(0), 0.9) for n in seen])
    gpushift("track door.mp4 --detections det.txt --patience 10 --no-video -o out")
    ids = {int(row["frame"]): row["id"] for row in rows()}
    assert (ids[11], ids.get(30), ids[59]) == ("0", None, "1")


def test_a_detector_that_runs_unevenly_or_stops_misses_nothing(gpushift):
    write_rows("det.txt", [(n + 1, -1, *red(n), 0.9) for n in (0, 2, 4, 7)])
    gpushift("track clip.mp4 --detections det.txt --patience 0 --no-video -o out")
    assert [row["id"] for row in rows()] == ["0"] * 10


def test_a_given_target_takes_its_own_detection(gpushift):
    write_mot()
    gpushift("track clip.mp4 --box red=10,20,16,16 --detections det.txt --no-video -o out")
    assert [(row["name"], row["detection"]) for row in (rows()[0], *rows()[-2:])] == [
        ("red", "0"),
        ("red", "6"),
        ("target 1", "5"),
    ]


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (
            [("name", "frame", "x", "y", "width", "height"), ("", 4, *green(4)), ("", 0, *red(0))],
            "--box 10,20,16,16 --box 90,34,16,16@4",
        ),
        (
            [
                (n + 1, key, *place(n), 1, -1, -1)
                for key, place, first in ((7, red, 0), (3, green, 4))
                for n in range(first, 60)  # Green ends outside the frame.
            ],
            "--box 'id 7=10,20,16,16' --box 'id 3=90,34,16,16@4'",
        ),
        (
            [[f"{value:.18e}" for value in (1, -1, *place(0), 1)] for place in (red, green)],
            "--box 10,20,16,16 --box 90,30,16,16",
        ),
        ([(*red(0), ""), (*green(0), "")], "--box 10,20,16,16 --box 90,30,16,16"),
    ],
    ids=["table", "MOTChallenge", "savetxt", "last separator"],
)
def test_a_file_of_boxes_is_as_good_as_options(gpushift, lines, options):
    write_rows("boxes.csv", lines)
    gpushift(f"track clip.mp4 {options} --no-video -o wanted")
    gpushift("track clip.mp4 --boxes boxes.csv --no-video -o out")
    assert rows() == rows("wanted")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ((2, -1, 10, 20, 0, 16, 0.9), "the box in line 3, (10, 20, 0, 16), has no area"),
        ((2, -1, 500, 20, 16, 16, 0.9), "line 3, (500, 20, 16, 16), lies outside the 121x81 frame"),
        ((2, -1, 10, 20, 16, 16, 90), "line 3, with confidence 90"),
        ((0, -1, 10, 20, 16, 16, 0.9), "frame 0 in line 3 is not a whole number from 1"),
        ((2, -1, 10, "", 16, 16, 0.9), "line 3 lacks a number"),
        ((2, -1, 10, "far", 16, 16, 0.9), "line 3"),
    ],
)
def test_a_malformed_detection_is_refused_by_its_line(gpushift, line, message):
    good = (1, -1, *red(0), 0.9)
    write_rows("det.txt", [good, good, line, *[good] * 9])
    assert gpushift("track clip.mp4 --detections det.txt -o out", 1).refused("det.txt", message)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("option", "lines", "message"),
    [
        ("--boxes", [red(n) for n in range(10)], "seems to follow one target"),
        ("--boxes", [(10, 20, 30, 40), (10.5, 20, 16, 16)], "may be names or data: name the columns"),
        ("--boxes", [("cx", "cy", "w", "h"), red(0)], "needs the columns x, y, width and height, or"),
        (
            "--detections",
            [(1, -1, 10, 20, 26, 36, 1), (1, -1, 90, 30, 106, 46, 1)],
            "line 2, (90, 30, 106, 46), seems to be two corners",
        ),
        ("--detections", [(1, -1, 0.1, 0.2, 0.1, 0.2, 1)] * 2, "fractions of the frame"),
        ("--detections", [(1, 10.5, 20, 16, 16, 0.9, 1)] * 2, "10.5 in line 1 is no id"),
    ],
)
def test_a_file_of_another_layout_is_refused(gpushift, option, lines, message):
    write_rows("given.txt", lines)
    assert gpushift(f"track clip.mp4 {option} given.txt -o out", 1).refused(message)


def test_an_error_advises_no_option_that_the_command_lacks(gpushift):
    write_rows("boxes.txt", [red(0), green(0), (10, "far", 16, 16), red(1)])
    outcome = gpushift("track clip.mp4 --boxes boxes.txt -o out", 1)
    assert outcome.refused("line 3, is not a number")
    assert "--" not in outcome.err


def test_detections_that_do_not_fit_the_video_are_pointed_out(gpushift):
    write_rows("det.txt", [(1, -1, *red(0), 0.4), (40, -1, *red(0), 0.4)])
    assert "no detection started a target" in gpushift("track clip.mp4 --detections det.txt -o out").err
    assert (
        "go on to frame 39"
        in gpushift("track clip.mp4 --detections det.txt --min-confidence 0.3 -o more").err
    )
    write_rows("six.txt", [(0, *red(0), 0.9)] * 2)
    assert gpushift("track clip.mp4 --detections six.txt -o none", 1).refused("6 columns", "frame,x,y")


@contextmanager
def serve(body, stalls=False, kind="video/any"):
    """The address of a server on loopback that sends this to any request, with no stated length."""
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)
            done.wait(10 * stalls)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        done.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def without_a_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


@pytest.mark.parametrize("name", ["clip.ts", "clip.mkv"])
def test_a_stream_gives_the_files_tracks_and_keeps_its_password(gpushift, name):
    body = write_clip(Path(name), [scene(number) for number in range(10)]).read_bytes()
    gpushift(f"track {name} --box 10,20,16,16 -o wanted")
    with serve(body) as address:
        outcome = gpushift(f"track 'http://me:secret@{address}/live?key=secret' --box 10,20,16,16 -o out")
        with pytest.raises(io.FileError, match="no such file"):
            io.open_video(f"http://{address}/live")
    assert rows() == rows("wanted")
    assert f"http://{address}/live" in outcome.out
    assert "secret" not in outcome.out + outcome.err


def test_a_stream_that_stalls_keeps_the_tracks_so_far(gpushift, monkeypatch):
    monkeypatch.setattr(video_module, "STREAM_TIMEOUT", 0.5)
    body = write_clip(Path("long.ts"), [scene(0)] * 200).read_bytes()
    with serve(body, stalls=True) as address:
        outcome = gpushift(f"track http://{address}/live --box 10,20,16,16 --no-video -o out", 3)
    assert outcome.refused("the stream stopped", "are kept")
    assert len(rows()) > 190


@pytest.mark.parametrize(("length", "status"), [(None, 0), (1, 130)], ids=["stalled", "opening"])
@pytest.mark.usefixtures("default_signals")
def test_a_signal_does_not_wait_for_a_silent_stream(gpushift, length, status):
    body = write_clip(Path("long.ts"), [scene(0)] * 200).read_bytes()[:length]
    gpushift("track clip.mp4 --box 10,20,16,16 --no-video -o warm")
    timer = threading.Timer(2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    with serve(body, stalls=True) as address:
        began = time.monotonic()
        timer.start()
        gpushift(f"track http://{address}/live --box 10,20,16,16 --no-video -o out", status)
        assert time.monotonic() - began < 8
    assert status or rows()


def test_a_stream_without_times_says_so(gpushift):
    io.write_image("frame.jpg", scene(0))
    body = (b"--next\r\nContent-Type: image/jpeg\r\n\r\n" + Path("frame.jpg").read_bytes() + b"\r\n") * 5
    with serve(body, kind="multipart/x-mixed-replace; boundary=next") as address:
        command = f"track http://{address}/live --box 10,20,16,16 --no-video -o out --overwrite"
        assert "25 frames a second are assumed: pass --fps" in gpushift(command).err
        assert not gpushift(f"{command} --fps 5").err
    assert float(rows()[1]["time"]) == 0.2


def test_a_server_that_cannot_seek_in_an_mp4_is_named_as_the_cause(gpushift):
    noise = np.random.default_rng(0).integers(0, 255, (40, 120, 160, 3), np.uint8)
    with serve(write_clip(Path("large.mp4"), list(noise)).read_bytes()) as address:
        outcome = gpushift(f"track http://{address}/large.mp4 --box 10,20,16,16 -o out", 1)
    assert outcome.refused("the server cannot seek: download it first")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://me:se@c/ret@camera:554/live", "rtsp://camera:554/live"),
        ("rtsp://camera/user=me&password=secret&channel=1", "rtsp://camera/user"),
        ("http://camera/live?user=me@home&key=secret", "http://..."),
        ("http://me:secret?@camera/live", "http://..."),
    ],
)
def test_a_password_is_hidden_wherever_it_stands(url, shown):
    assert hide_secrets(url) == shown


def test_a_stream_that_cannot_be_opened_is_named_without_its_password(gpushift):
    with serve(b"") as address:
        outcome = gpushift(f"track http://me:secret@{address}/live --box 10,20,16,16 -o out", 1)
        with pytest.raises(io.FileError) as caught:
            io.open_video(url := f"http://me:secret@{address}/live", allow_url=True)
    assert url not in "".join(traceback.format_exception(caught.value))
    assert outcome.refused(f"http://{address}/live: cannot open the stream", "404")
    assert gpushift("track file://clip.mp4 --box 10,20,16,16 -o out", 1).refused("must begin with")
