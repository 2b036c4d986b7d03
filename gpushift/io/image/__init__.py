"""Photos, rasters, microscopy stacks and arrays."""
