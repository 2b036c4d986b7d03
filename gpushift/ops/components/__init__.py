"""Connected components of similar pixels, with the small ones absorbed."""

from gpushift.backend.dispatch import op
from gpushift.ops.components import portable
from gpushift.ops.components.portable import MAX_CELL_PIXELS, NO_LINK, Joining, link_ends

__all__ = ["MAX_CELL_PIXELS", "NO_LINK", "Joining", "component_roots", "link_ends"]

component_roots = op(portable.component_roots)
