import numpy as np
import pytest

from gpushift import io
from gpushift.io.files import identify_files, stage_outputs
from tests.io.samples import GEO, file_size_limit


def write(folder, *names, fail=False, overwrite=False, inputs=()):
    with stage_outputs(folder, names, overwrite=overwrite, inputs=identify_files(inputs)) as stage:
        for name in names:
            (stage / name).write_text("new")
        if fail:
            raise KeyboardInterrupt


def test_a_failure_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep" / "er", "a", fail=True)
    assert not list(tmp_path.iterdir())


def test_earlier_results_are_replaced_only_when_asked_and_on_success(tmp_path):
    (old := tmp_path / "b").write_text("old")
    with pytest.raises(io.FileError, match="overwrite=True"):
        write(tmp_path, "a", "b")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "a", "b", overwrite=True, fail=True)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")
    write(tmp_path, "a", "b", overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "new", "b": "new"}


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(io.FileError, match="is an input"):
        write(tmp_path, "a", overwrite=True, inputs=[tmp_path / "link"])


def test_sidecars_go_with_the_file_that_they_describe(tmp_path):
    for name in ("a.tif", "a.tif.ovr", "a.tif.aux.xml", "a.tif.msk", "b.tif.ovr"):
        (tmp_path / name).write_text("old")
    write(tmp_path, "a.tif", overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "b.tif.ovr"]
    with pytest.raises(io.FileError, match=r"b\.tif\.ovr: exists already"):
        write(tmp_path, "b.tif")


def write_noise(path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), np.uint8)
    if path.suffix == ".csv":
        io.write_table(path, {"x": noise.ravel()}, overwrite=True)
    elif path.suffix == ".mp4":
        with io.VideoWriter(path, overwrite=True) as clip:
            for number, frame in enumerate(noise):
                clip.write(frame, number / 30)
    else:
        images = {
            "deep": noise[0].astype(np.uint16),
            "floats": io.Image(noise[..., 0].astype(np.float32)),
            "stack": io.Image(noise, -1, page_axes="Z"),
            "map": io.Image(noise[0], -1, geo=GEO),
        }
        io.write_image(path, images.get(path.stem, noise[0]), overwrite=True)


WRITTEN = "a.jpg a.png deep.png a.webp a.ppm a.tif map.tif floats.tif stack.tif a.npy a.nii a.nii.gz a.zarr"


@pytest.mark.parametrize("name", [*WRITTEN.split(), "a.csv", "a.mp4"])
def test_a_full_disk_leaves_the_old_file(tmp_path, name):
    def read_all():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    write_noise(tmp_path / name)
    before = read_all()
    size = max(map(len, before.values()))
    for limit in (0, 100, size // 2, size - 300, size - 1):
        with file_size_limit(limit), pytest.raises(io.FileError, match=f"{name}: cannot be written"):
            write_noise(tmp_path / name)
        assert read_all() == before
