from pathlib import Path

import numpy as np
import pytest

from tests.cli.tracks import box, frames, rows, scene
from tests.io.clips import write_clip

pytestmark = pytest.mark.usefixtures("clip")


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
