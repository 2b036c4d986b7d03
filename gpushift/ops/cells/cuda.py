"""Cells need no kernel: a GPU sorts keys quickly, so the array code serves."""
