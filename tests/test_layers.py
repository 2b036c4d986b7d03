"""The package's structure: layers, import cycles, other libraries' names, and the public docstrings."""

import ast
import inspect
import re
import textwrap
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import gpushift
from docs.reference import SECTIONS

PACKAGE = Path(__file__).parents[1] / "gpushift"
LAYERS = ["backend", "ops", "core", "storage", "plotting", "filters", "density", "clustering", "segmentation"]
LAYERS += ["tracking", "distributed", "labeled", "nn", "io", "cli", "__main__.py"]
HOMES = {
    "numba": {"backend", "ops"},
    "cupy": {"backend", "cli"},
    "torch": {"backend", "ops", "storage", "nn"},
    "dask": {"distributed", "io", "cli"},
    "distributed": {"distributed", "cli"},
    "xarray": {"labeled", "density"},
    "sklearn": {"density", "clustering"},
    "matplotlib": {"plotting", "cli"},
}
SOURCES = {".".join(p.relative_to(PACKAGE.parent).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
SOURCES = {name.removesuffix(".__init__"): path for name, path in SOURCES.items()}
NUMBA_OPTIONS = {"cache", "error_model", "fastmath", "forceinline", "inline", "nogil"}  # The documented ones.


def walk(node):
    """Every node that can run, inside functions too."""
    yield node
    only_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_types else ast.iter_child_nodes(node):
        yield from walk(child)


def imports(path, walk=ast.walk):
    for node in walk(ast.parse(path.read_text())):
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


def find_cycles(sources):
    graph = {name: set() for name in sources}
    for name, path in sources.items():
        for parts in imports(path, walk):
            target = ".".join(parts) if ".".join(parts) in sources else ".".join(parts[:-1])
            graph[name] |= {target} & sources.keys()
    cycles = []
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return cycles
        except CycleError as error:
            cycle = error.args[1]
            cycles.append(" imports ".join(reversed(cycle)))
            graph[cycle[1]].remove(cycle[0])


def test_there_are_no_import_cycles():
    assert find_cycles(SOURCES) == []


def test_a_cycle_inside_a_function_is_found(tmp_path):
    (tmp_path / "a.py").write_text("from package import b")
    (tmp_path / "b.py").write_text("def f():\n    from package.a import g")
    assert len(find_cycles({f"package.{name}": tmp_path / f"{name}.py" for name in "ab"})) == 1


def test_only_the_backend_asks_which_library_an_array_has():
    question = re.compile(
        r"\bis_tensor\b|\b(is|is not|==|!=) np\b(?!\.)|libraries import .*\b(Torch|CuPy|NumPy)\b"
    )
    asking = [name for name, path in SOURCES.items() if question.search(path.read_text())]
    assert [name for name in asking if not name.startswith("gpushift.backend.")] == []


def test_only_public_parts_of_numba_are_used():
    private = []
    for name, path in SOURCES.items():
        text = path.read_text()
        private += [
            f"{name}: {found}" for found in re.findall(r"numba\.(?:core|cpython|np|misc)\b|_nrt\b", text)
        ]
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call) and re.search(r"jit(able)?$", ast.unparse(node.func)):
                private += [f"{name}: {k.arg}" for k in node.keywords if k.arg not in {None, *NUMBA_OPTIONS}]
    assert private == []


def public_callables():
    """(name, function, docstring) for each function, method, and constructor that users call."""
    for feature in SECTIONS:
        module = import_module(f"gpushift.{feature}")
        for name in module.__all__:
            thing = getattr(module, name)
            if not inspect.isclass(thing):
                yield name, thing, inspect.getdoc(thing)
                continue
            for member, method in inspect.getmembers(thing, inspect.isroutine):
                if not (getattr(method, "__module__", None) or "").startswith("gpushift"):
                    continue
                if member == "__call__" or not member.startswith(("_", "extra_repr")):
                    yield f"{name}.{member}", method, inspect.getdoc(method)
                elif member == "__init__" and "Parameters\n" in inspect.getdoc(thing):
                    yield name, method, inspect.getdoc(thing)


def test_public_functions_that_compute_are_entry_points():
    """Or torch's tracers would freeze their results."""
    others = {"config", "info", "to_device", "save", "load"}
    functions = {name: getattr(gpushift, name) for name in set(dir(gpushift)) - others}
    files = {name: each.__code__.co_filename for name, each in functions.items() if inspect.isfunction(each)}
    assert [name for name, file in files.items() if Path(file).name != "entry.py"] == []


def find_doc_faults(function, doc):
    # The source tells `Any` from its alias `Array`, which the evaluated annotations cannot.
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = [
        a for a in ast.walk(definition.args) if isinstance(a, ast.arg) and a.arg not in ("self", "cls")
    ]
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", doc or "", flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^([*\w][*\w, ]*) : (.+)", sections.get("Parameters", ""), re.MULTILINE)
    types = {name.strip("* "): kind for names, kind in entries for name in names.split(",")}
    faults = [f"Parameters lacks `{a.arg} : type`" for a in arguments if a.arg not in types]
    if ast.unparse(definition.returns) != "None" and not sections.keys() & {"Returns", "Yields"}:
        faults.append("no Returns")
    written = [(a.arg, ast.unparse(a.annotation)) for a in arguments]
    written += [("the result", ast.unparse(definition.returns)), *types.items()]
    return faults + [f"{name} has Any in its type" for name, kind in written if re.search(r"\bAny\b", kind)]


def test_public_functions_document_their_parameters_and_results_with_real_types():
    faults = [f"{name}: {fault}" for name, *rest in public_callables() for fault in find_doc_faults(*rest)]
    assert not faults, "\n".join(faults)


def test_faults_in_a_docstring_are_found():
    def function(a: int, b: "list[Any]") -> int: ...  # noqa: F821

    faults = find_doc_faults(function, "Summary.\n\nParameters\n----------\na\n    No type.\nb : list\n")
    assert faults == ["Parameters lacks `a : type`", "no Returns", "b has Any in its type"]
