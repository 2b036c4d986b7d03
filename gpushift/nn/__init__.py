"""Layers for torch. Importing this also registers the operators, which loading an exported model needs."""

from gpushift.nn import operators as operators
from gpushift.nn.modules import Blur, MeanShiftSteps, Ranklets

__all__ = ["Blur", "MeanShiftSteps", "Ranklets"]
