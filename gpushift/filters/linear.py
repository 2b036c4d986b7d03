"""A blur as a linear map, with its transpose and its derivative with respect to sigma."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpushift.backend.arrays import move_like, namespace
from gpushift.backend.autograd import apply_linear
from gpushift.backend.libraries import Array
from gpushift.filters.adjoint import run_adjoint_passes
from gpushift.filters.batches import IDENTITY, BatchPasses, run_batch_passes
from gpushift.filters.passes import AxisPasses
from gpushift.ops.borders import SYMMETRIC_MODES
from gpushift.ops.box import Box


@dataclass(frozen=True)
class LinearBlur:
    """Calling it blurs an image of a type that the ops read, and records that for autograd."""

    batch: BatchPasses
    mode: str
    parameters: Array = None  # Sigma, if it needs a gradient: (images, axes), in the order of `batch`.
    passes: int = 1  # Among how many passes sigma's variance is shared.
    is_transposed: bool = False

    def with_gradient(self, sigma: Array, passes: int) -> "LinearBlur":
        """For extended boxes: the same blur, with a gradient for the `sigma` that gave them."""
        idle = (IDENTITY._replace(repeats=passes),)
        batch = (tuple(AxisPasses(axis, boxes or idle) for axis, boxes in own) for own in self.batch)
        return LinearBlur(tuple(batch), self.mode, sigma, passes)

    def __call__(self, image: Array) -> Array:
        return apply_linear(self, image, adjoint=self.is_transposed)

    def run(self, image: Array) -> Array:
        return run_batch_passes(image, self.batch, self.mode)

    def run_adjoint(self, gradient: Array) -> Array:
        return run_adjoint_passes(gradient, self.batch, self.mode)

    def differentiate(self, left: Array, right: Array) -> Array:
        """The gradient of Σ left · blur(right) with respect to sigma.

        An extended pass is B = (1 − t) Box(r) + t Box(r + 1), where t = (3σ²/n − r(r + 1)) / (2(r + 1)) for n
        passes. So dB/dσ = D · 3σ / (n(r + 1)), with D = Box(r + 1) − Box(r), and the product rule gives Bⁿ's.
        """
        xp, sigma, columns = namespace(left), self.parameters, []
        for k, (axis, _) in enumerate(self.batch[0]):
            boxes = [passes[k].boxes[0] for passes in self.batch]
            count, total = boxes[0].repeats, xp.zeros_like(sigma[:, k])
            difference = LinearBlur(tuple((AxisPasses(axis, (_widen(box),)),) for box in boxes), self.mode)
            commutes = self.mode in SYMMETRIC_MODES
            for after in range(min(count, 1) if commutes else count):
                tangent = difference(self._repeat(k, count - 1 - after, keep_others=True)(right))
                tangent = self._repeat(k, after, keep_others=False)(tangent) if after else tangent
                total = total + xp.sum(xp.reshape(left * tangent, (len(boxes), -1)), axis=1)
            rates = np.array([3 * (count if commutes else 1) / (box.radius + 1) for box in boxes])
            columns.append(total * move_like(rates, total))
        return xp.stack(columns, axis=1) * sigma / self.passes

    def _repeat(self, chosen: int, count: int, *, keep_others: bool) -> Self:
        """The same boxes, with `count` passes along one axis."""

        def change(k: int, axis: int, box: Box) -> AxisPasses:
            repeats = count if k == chosen else box.repeats * keep_others
            return AxisPasses(axis, (box._replace(repeats=repeats),))

        batch = (tuple(change(k, axis, box) for k, (axis, (box,)) in enumerate(own)) for own in self.batch)
        return replace(self, batch=tuple(batch))


def _widen(box: Box) -> Box:
    """Box(r + 1) − Box(r)."""
    narrow, wide = 1 / (2 * box.radius + 1), 1 / (2 * box.radius + 3)
    return Box(1, box.radius, wide - narrow, wide)
