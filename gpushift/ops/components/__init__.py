"""Connected components of similar pixels, with the small ones absorbed."""

from gpushift.backend.dispatch import op
from gpushift.ops.components import portable
from gpushift.ops.components.portable import MAX_CELL_PIXELS, NO_LINK, LabelingParams, slice_links

__all__ = ["MAX_CELL_PIXELS", "NO_LINK", "LabelingParams", "label_components", "slice_links"]

label_components = op(portable.label_components)
