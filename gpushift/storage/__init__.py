"""Saving results, and opening those of every earlier release."""

from gpushift.storage.files import load, save
from gpushift.storage.state import restore  # noqa: F401 (stored pickles call it by this name)

__all__ = ["load", "save"]
