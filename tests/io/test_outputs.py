import pytest

from gpushift import io
from gpushift.io.outputs import identities, staged


def write(folder, *names, fail=False, overwrite=False, inputs=()):
    with staged(folder, names, overwrite=overwrite, inputs=identities(inputs)) as stage:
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
    with pytest.raises(io.FileError, match="--overwrite"):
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
