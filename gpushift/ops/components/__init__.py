"""Connected components of similar pixels, with the small ones absorbed."""

from gpushift.backend.dispatch import op
from gpushift.ops.components import portable
from gpushift.ops.components.portable import NO_LINK, Joining, link_ends

__all__ = ["NO_LINK", "Joining", "component_roots", "link_ends"]

component_roots = op(portable.component_roots)
