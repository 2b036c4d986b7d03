"""The same results on a cluster of separate processes, even if one of them dies."""

import logging
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

import gpushift as gs
from tests.segmentation.scenes import photo


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Or its health check takes port 8787.
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def fatal(array, mark):
    """The array, of which the last chunk ends the first worker that computes it."""

    def passed_on(last, block, block_id):
        if block_id == last:
            with suppress(FileExistsError):
                mark.touch(exist_ok=False)
                os._exit(1)
        return block

    return array.map_blocks(partial(passed_on, tuple(n - 1 for n in array.numblocks)), meta=array._meta)


def test_a_worker_dies_among_the_tiles(client, tmp_path):
    image = photo(300, 300)
    lazy = fatal(da.from_array(image, (100, 100, 3)), tmp_path / "died")
    found = dask.compute(gs.blur(lazy, 3), gs.mean_shift_filter(lazy, 5, 20), gs.ranklets(lazy, 8))
    assert (tmp_path / "died").exists()
    expected = gs.blur(image, 3), gs.mean_shift_filter(image, 5, 20), gs.ranklets(image, 8)
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair)


def test_the_fragments_are_lost_before_the_labels_are_read(client):
    image = photo(390, 350)
    regions, expected = gs.segment(da.from_array(image, (128, 128, 3))), gs.segment(image)
    holder, keys = max(client.has_what().items(), key=lambda item: len(item[1]))
    assert keys
    client.run(os._exit, 1, workers=[holder], on_error="ignore")
    assert_array_equal(regions.labels.compute(), expected.labels)
    assert_array_equal(regions.table()["area"], expected.table()["area"])


def test_a_worker_dies_among_the_points(client, rng, tmp_path):
    points = rng.normal(size=(60_000, 2)) + 9 * (rng.random((60_000, 1)) < 0.3)
    lazy = fatal(da.from_array(points, (10_000, 2)), tmp_path / "died")
    density = gs.kde(lazy)
    assert (tmp_path / "died").exists()
    assert_array_equal(density.values, gs.kde(lazy).values)
    assert_allclose(density.values, gs.kde(points).values, atol=1e-9)
    assert_array_equal(gs.mean_shift(lazy, 3.0).labels.compute(), gs.mean_shift(points, 3.0).labels)


def test_the_command_computes_on_the_scheduler_it_is_given(cluster, client, tmp_path):
    pytest.importorskip("rasterio")
    from gpushift import io
    from gpushift.cli.app import run

    image = photo(300, 300)
    io.write_image(tmp_path / "scene.tif", image)
    where = ["--scheduler", cluster.scheduler_address, "-o", str(tmp_path)]
    with dask.config.set(scheduler="synchronous"), get_task_stream(client) as stream:
        assert run(["blur", str(tmp_path / "scene.tif"), "--sigma", "3", *where]) == 0
        assert run(["segment", str(tmp_path / "scene.tif"), *where]) == 0
    assert any("tile_fragments" in str(task["key"]) for task in stream.data)
    assert_array_equal(io.read_image(tmp_path / "scene-blur.tif").pixels, gs.blur(image, 3))
    assert_array_equal(io.read_image(tmp_path / "labels.tif").pixels, gs.segment(image).labels)


def test_the_table_commands_compute_on_the_scheduler(cluster, client, tmp_path, monkeypatch, rng):
    pandas = pytest.importorskip("pandas")
    from gpushift.cli.app import run

    monkeypatch.chdir(tmp_path)
    groups = rng.random(20_000) < 0.3
    pandas.DataFrame({"x": rng.normal(10 * groups), "part": 1}).to_parquet("points", partition_cols=["part"])
    pandas.read_parquet("points")[["x"]].to_csv("points.csv", index=False)
    for line in ("density points", "cluster points.csv --bandwidth 3"):
        with get_task_stream(client) as stream:
            assert run([*line.split(), "--scheduler", cluster.scheduler_address]) == 0
        assert stream.data
    assert_array_equal(pandas.read_csv("results/labels.csv").label, groups)
    assert_allclose(pandas.read_csv("results/modes.csv").x, [0, 10], atol=0.3)


def test_the_manuals_cluster_examples_run(cluster, client, tmp_path, monkeypatch):
    pytest.importorskip("rasterio")
    from gpushift.cli.app import run

    page = (Path(__file__).parents[2] / "docs" / "dask.md").read_text()
    page = re.sub(r"tcp://[\d.:]+", cluster.scheduler_address, page).replace("/data", str(tmp_path))
    image = photo(100, 120)
    for name in ("mosaic.zarr", "slide.zarr"):
        da.from_array(image).to_zarr(tmp_path / name)
    exec(re.search(r"```py\n(from dask.distributed.*?)```", page, re.DOTALL)[1], {"gs": gs, "da": da})
    assert_array_equal(da.from_zarr(tmp_path / "soft.zarr").compute(), gs.blur(image, 10))
    monkeypatch.chdir(tmp_path)
    assert run(re.search(r"^gpushift (.*--scheduler.*)", page, re.MULTILINE)[1].split()) == 0
    assert (tmp_path / "regions" / "labels.zarr").exists()
