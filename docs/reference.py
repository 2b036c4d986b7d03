"""Write docs/api.md from the code: python docs/reference.py"""

import inspect
from importlib import import_module
from pathlib import Path

import gpushift
from gpushift.backend.dispatch import get_portable

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "backend": "[Arrays and devices](arrays.md)",
    "storage": "[Saving and loading](storage.md)",
    "filters": "[Blur](blur.md) and [ranklets](ranklets.md)",
    "density": "[Density](density.md)",
    "clustering": "[Clustering](clustering.md) and [its family](family.md)",
    "segmentation": "[Segmentation](segmentation.md)",
    "tracking": "[Tracking](tracking.md)",
    "nn": "[Layers for torch](torch.md), in `gpushift.nn`",
    "io": "[Files](files.md), in `gpushift.io`",
}
OPENING = """# Reference

`docs/reference.py` writes this page from the code. `help(gs.NAME)` has the parameters and an example.
"""
OPS = """
## What runs where

Every function runs on every [kind of array](arrays.md). These ops do the heavy work. Where one has no
kernel for a device, its portable array code runs on that device.

| Op | Functions | Numba | CUDA | Job |
|---|---|:-:|:-:|---|"""


def _summary(thing):
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def _call(name, thing):
    parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    return f"`{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}`"


def _entry(name, thing):
    if not inspect.isclass(thing):
        return [f"- {_call(name, thing)}<br>{_summary(thing)}"]
    built_by_users = "Parameters\n" in inspect.getdoc(thing)
    lines = [f"- {_call(name, thing) if built_by_users else f'`{name}`'}<br>{_summary(thing)}"]
    for member, method in inspect.getmembers(thing, inspect.isfunction):
        public = member == "__call__" or not member.startswith("_")
        if public and method.__module__.startswith("gpushift") and method.__doc__:
            lines.append(f"  - {_call(member, method)}: {_summary(method)}")
    return lines


def _op_rows(folder):
    package, groups = import_module(f"gpushift.ops.{folder.name}"), {}
    for name, thing in list(vars(package).items()):
        if callable(thing) and (portable := get_portable(thing)):
            twins = (import_module(f"{package.__name__}.{path}") for path in ("cpu", "cuda"))
            found = (getattr(twin, thing.__name__, portable) for twin in twins)
            marks = " | ".join("" if function is portable else "✓" for function in found)
            groups.setdefault(marks, []).append(f"`{name}`")
    for index, (marks, names) in enumerate(groups.items()):
        yield f"| {folder.name} | {', '.join(names)} | {marks} | {'' if index else _summary(package)} |"


def text():
    lines = [OPENING.rstrip()]
    for feature, title in SECTIONS.items():
        module = import_module(f"gpushift.{feature}")
        lines += ["", f"## {title}", ""]
        for name in sorted(module.__all__, key=str.lower):
            lines += _entry(name, getattr(module, name))
    lines.append(OPS)
    for init in sorted(Path(gpushift.__file__).parent.glob("ops/*/__init__.py")):
        lines += _op_rows(init.parent)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
