import json
from dataclasses import dataclass
from importlib.util import find_spec

import pytest

# A GPU machine may lack the command's libraries.
if not all(map(find_spec, ("typer", "av", "rasterio", "PIL", "pyarrow", "tifffile", "matplotlib"))):
    collect_ignore_glob = ["*.py"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def results(self):
        return json.loads(self.out)["results"]

    def refused(self, *words):
        """Whether it failed with one line that holds these words."""
        return self.status != 0 and self.err.count("\n") == 1 and all(word in self.err for word in words)


@pytest.fixture
def gpushift(tmp_path, monkeypatch, capfd):
    """Run a command line, given as one text, in this process and in an empty folder."""
    import shlex

    from gpushift.cli.app import run

    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        capfd.readouterr()
        outcome = Outcome(run(shlex.split(line)), *capfd.readouterr())
        assert status is None or outcome.status == status, outcome.err
        return outcome

    return command


@pytest.fixture
def clip(tmp_path):
    # Imported here, as this file must load without PyAV.
    from tests.cli.tracks import MILLISECONDS, scene
    from tests.io.clips import write_clip

    return write_clip(tmp_path / "clip.mp4", [scene(number) for number in range(10)], MILLISECONDS)
