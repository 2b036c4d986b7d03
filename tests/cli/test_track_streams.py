import signal
import threading
import time
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from gpushift import io
from gpushift.io.files import hide_secrets
from gpushift.io.video import read as video_module
from tests.cli.tracks import rows, scene
from tests.io.clips import write_clip

pytestmark = pytest.mark.usefixtures("clip")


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
