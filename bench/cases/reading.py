"""Reading files, beside the library call that does it with no checks."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import gpushift as gs
from bench.cases.command import make_columns, run_python
from bench.timing import Case, Setting
from gpushift import io

# Arrow's quickest way to a matrix. Its usual conversions would also import pandas.
_BARE_READER = """
import numpy as np

def read(path):
    if path.endswith(".csv"):
        import pyarrow.csv
        table = pyarrow.csv.read_csv(path)
    else:
        import pyarrow.parquet
        table = pyarrow.parquet.ParquetFile(path).read()
    return np.concatenate([batch.to_tensor() for batch in table.to_batches()])
"""
_TARGET = round(1 / 1.3, 2)


def cases(setting: Setting) -> Iterator[Case]:
    if setting.library != "numpy":
        return
    import pyarrow.parquet
    import tifffile

    exec(_BARE_READER, bare := {})
    with tempfile.TemporaryDirectory() as folder:
        columns = make_columns(10**3 if setting.quick else 10**7)
        paths = {kind: str(Path(folder, f"points.{kind.lower()}")) for kind in ("CSV", "Parquet")}
        io.write_table(paths["CSV"], columns)
        pyarrow.parquet.write_table(pyarrow.table(columns), paths["Parquet"])
        for kind, path in paths.items():
            yield Case(
                f"{kind}, 10 million rows, to a density",
                lambda path=path: gs.kde(io.read_table(path).values),
                {"pyarrow and kde": lambda path=path: gs.kde(bare["read"](path))},
                _TARGET,
            )
            script = f"{_BARE_READER}\nimport gpushift\ngpushift.kde(read({path!r}))"
            yield Case(
                f"{kind}, 10 million rows, to a map",
                partial(
                    run_python, folder, "-m", "gpushift", "density", path, "--device", "cpu", "--overwrite"
                ),
                {"pyarrow and kde": partial(run_python, folder, "-c", script)},
                _TARGET,
            )

        stack = (
            np.random.default_rng(0).poisson(100, (5 if setting.quick else 200, 512, 512)).astype(np.uint16)
        )
        for name, options in (
            ("ImageJ", {"imagej": True}),
            ("OME, Deflate", {"ome": True, "compression": "zlib"}),
        ):
            tifffile.imwrite(
                path := str(Path(folder, f"{name}.tif")), stack, metadata={"axes": "ZYX"}, **options
            )
            peers = {"tifffile": partial(tifffile.imread, path)}
            yield Case(f"{name}, 200 slices of 512 × 512", partial(io.read_image, path), peers)
