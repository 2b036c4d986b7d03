"""Numbering the components of an image, and renumbering them by a table."""

from gpushift.backend.dispatch import op
from gpushift.ops.labels import portable

__all__ = ["number_roots", "relabel"]

number_roots = op(portable.number_roots)
relabel = op(portable.relabel)
