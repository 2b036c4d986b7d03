"""Each layer imports only from those below it, and heavy libraries stay where they belong."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpushift"
LAYERS = ["backend", "ops", "core", "storage", "plotting", "filters", "density", "clustering", "segmentation"]
LAYERS += ["tracking", "distributed", "io", "cli", "__main__.py"]
HOMES = {
    "numba": {"backend", "ops"},
    "cupy": {"backend", "cli"},
    "dask": {"distributed", "io", "cli"},
    "distributed": {"distributed", "cli"},
    "sklearn": {"clustering"},
    "matplotlib": {"plotting", "cli"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "layer", [path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()]
)
def test_imports_point_down(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :]
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {'.'.join(name)}"
        for path in (PACKAGE / layer).rglob("*.py")
        for name in imports(path)
        if (name[0] == "gpushift" and name[1:] and name[1] in above)
        or layer not in HOMES.get(name[0], {layer})
    ]
    assert wrong == []


@pytest.mark.parametrize(("tools", "barred"), [({"jit", "simd"}, "cuda"), ({"launcher"}, "cpu")])
def test_a_devices_tools_stay_in_its_twins(tools, barred):
    users = {
        path.relative_to(PACKAGE)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name[:2] == ["gpushift", "backend"] and name[2] in tools and path.parent.name != "backend"
    }
    assert {path.parts[0] for path in users} == {"ops"}
    assert [path for path in users if path.name.startswith((barred, "portable", "__init__"))] == []
