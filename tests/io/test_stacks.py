"""TIFF stacks and NIfTI volumes: the order of pages, axes and voxel sizes."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from gpushift import io
from tests.io.samples import DATA, cut


@pytest.mark.parametrize(("name", "count"), [("twelve_pages.tif", 12), ("one_directory.tif", 8)])
def test_page_k_holds_k(name, count):
    pixels = io.read_image(DATA / name).pixels
    assert [np.unique(page).tolist() for page in pixels] == [[k] for k in range(count)]


@pytest.mark.parametrize("writer", ["lzw", "appended"])
def test_pages_keep_their_order(tmp_path, writer):
    pages, path = [np.full((5, 6), k, np.uint8) for k in range(12)], tmp_path / "a.tif"
    if writer == "lzw":
        first, *rest = map(PIL.Image.fromarray, pages)
        first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")
    for page in pages if writer == "appended" else ():
        tifffile.imwrite(path, page, append=True)
    np.testing.assert_array_equal(io.read_image(path).pixels, pages)


def test_each_page_has_its_own_palette():
    first, second = io.read_image(DATA / "two_palettes.tif").pixels
    np.testing.assert_array_equal(second, 255 - first)


def test_pages_of_another_size_are_reported_and_previews_are_not(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for side, is_preview in (8, 0), (4, 1), (8, 0), (6, 0):
            file.write(np.zeros((side, side), np.uint8), subfiletype=is_preview, metadata=None)
    with pytest.warns(UserWarning, match="left out 1 of its pages"):
        assert io.read_image(tmp_path / "a.tif").pixels.shape == (2, 8, 8)


@pytest.mark.parametrize("name", ["hyperstack.tif", "hyperstack.ome.tif"])
def test_a_hyperstack_has_axes_and_a_voxel_size(name):
    image = io.read_image(DATA / name)
    assert (image.axes, image.pixels.shape) == ("ZYXC", (8, 32, 32, 2))
    assert (image.voxel_size, image.voxel_unit) == ((2, 0.5, 0.5), "µm")
    assert (image.pixels == [100, 2100]).all()


@settings(max_examples=40)
@given(
    order=st.permutations("TZC"),
    lengths=st.tuples(*[st.integers(1, 3)] * 3),
    kind=st.sampled_from(["ome", "imagej"]),
    compression=st.sampled_from([None, "zlib"]),
    dtype=st.sampled_from(["u1", ">u2", "f4"]),
)
def test_any_hyperstack_is_read_and_written_back(tmp_path_factory, order, lengths, kind, compression, dtype):
    folder, order = tmp_path_factory.mktemp("stack"), "TZC" if kind == "imagej" else "".join(order)
    stack = np.random.default_rng(0).integers(0, 256, (*lengths, 5, 6)).astype(dtype)
    stored = stack.transpose(*map("TZC".index, order), 3, 4)
    options = {kind: True, "compression": compression, "photometric": "minisblack"}
    tifffile.imwrite(folder / "a.tif", stored, metadata={"axes": f"{order}YX"}, **options)
    image = io.read_image(folder / "a.tif")
    np.testing.assert_array_equal(image.pixels, np.moveaxis(stack, 2, -1).squeeze())
    assert image.axes == "".join(
        a for a, n in zip("TZYXC", (*lengths[:2], 5, 6, lengths[2]), strict=True) if n > 1
    )
    io.write_image(folder / "b.tif", image)
    with tifffile.TiffFile(folder / "b.tif") as copy:
        assert copy.series[0].kind == kind
        np.testing.assert_array_equal(copy.asarray(squeeze=False)[..., 0], stack)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_calibration_is_written_back(tmp_path, kind):
    described = {"voxel_size": (1.5, 0.25, 0.125), "voxel_unit": "µm", "frame_interval": 30}
    described |= {"band_names": ("GFP <488> & more", 'Kern "ä"'), "page_axes": "TZ"}
    image = io.Image(np.zeros((2, 3, 5, 6, 2), np.uint16), -1, metadata={"stack_format": kind}, **described)
    io.write_image(tmp_path / "a.tif", image)
    copy = io.read_image(tmp_path / "a.tif")
    assert {name: getattr(copy, name) for name in described} == described


def test_units_are_brought_to_that_of_x(tmp_path):
    sizes = {"PhysicalSizeZ": 0.3} | {
        f"PhysicalSize{a}{key}": v for a in "XY" for key, v in (("", 65), ("Unit", "nm"))
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", np.zeros((5, 6, 7), np.uint8), metadata={"axes": "ZYX", **sizes})
    image = io.read_image(tmp_path / "a.ome.tif")
    assert (image.voxel_size, image.voxel_unit) == ((300, 65, 65), "nm")


def test_further_positions_are_reported(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for value in (1, 2):
            file.write(np.full((5, 6, 7), value, np.uint8), metadata={"axes": "ZYX"})
    with pytest.warns(UserWarning, match="first of its 2 images"):
        assert (io.read_image(tmp_path / "a.ome.tif").pixels == 1).all()


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.97])
@pytest.mark.parametrize(
    "name", ["one_directory.tif", "hyperstack.tif", "hyperstack.ome.tif", "twelve_pages.tif"]
)
def test_a_stack_cut_short_is_refused(tmp_path, name, fraction):
    (tmp_path / name).write_bytes((DATA / name).read_bytes())
    with pytest.raises(io.FileError, match="cut short"):
        io.read_image(cut(tmp_path / name, fraction))


def test_an_ome_image_that_lacks_planes_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", np.ones((5, 6, 7), np.uint8), metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes().replace(b'SizeZ="5"', b'SizeZ="7"'))
    with pytest.raises(io.FileError, match="lacks some of its 7 planes"):
        io.read_image(path)


def test_nifti_axes_and_scale(tmp_path, rng):
    nibabel = pytest.importorskip("nibabel")
    volume = nibabel.Nifti1Image(
        voxels := rng.integers(0, 99, (4, 5, 6, 2), np.int16), np.diag([0.5, 1, 3, 1])
    )
    volume.header.set_slope_inter(2, -1000)
    volume.header.set_xyzt_units("mm", "msec")
    volume.header.set_zooms((0.5, 1, 3, 2500))
    nibabel.save(volume, tmp_path / "a.nii")
    image = io.read_image(tmp_path / "a.nii")
    np.testing.assert_array_equal(image.pixels, voxels.T, strict=True)
    assert (image.axes, image.voxel_size, image.voxel_unit) == ("TZYX", (3, 1, 0.5), "mm")
    assert (image.frame_interval, image.scales, image.offsets) == (2.5, (2,), (-1000,))
    io.write_image(tmp_path / "b.nii.gz", image)
    np.testing.assert_array_equal(nibabel.load(tmp_path / "b.nii.gz").get_fdata(), 2 * voxels - 1000)
    io.write_image(tmp_path / "b.tif", image)
    copy = io.read_image(tmp_path / "b.tif")
    assert (copy.axes, copy.voxel_size, copy.scales, copy.offsets) == ("TZYX", (3, 1, 0.5), (2,), (-1000,))


def test_imagejs_lookup_table_is_not_applied_but_kept(tmp_path, rng):
    green, stack = (
        np.outer([0, 257, 0], np.arange(256)).astype(np.uint16),
        rng.integers(0, 256, (3, 5, 6), np.uint8),
    )
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, colormap=green, metadata={"axes": "ZYX"})
    io.write_image(tmp_path / "b.tif", io.read_image(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "b.tif") as copy:
        np.testing.assert_array_equal(copy.asarray(), stack)
        np.testing.assert_array_equal(copy.pages.first.colormap, green)
