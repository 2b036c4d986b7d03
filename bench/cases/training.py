"""A compiled blur with its backward pass, beside the eager one and torch's separable convolution."""

from functools import partial

import gpushift as gs
from bench.timing import Case


def cases(setting):
    import torch

    shape = (2, 3, 64, 64) if setting.quick else (32, 3, 224, 224)
    images = torch.rand(shape, device=setting.torch_device, requires_grad=True)
    gradient = torch.rand_like(images)

    def train(blur):
        return lambda: torch.autograd.grad(blur(images), images, gradient)[0]

    for sigma in (3.0, 10.0):
        eager = partial(gs.blur, sigma=sigma)
        torch.compiler.reset()
        compiled = eager if setting.quick else torch.compile(eager, fullgraph=True)
        name = f"compiled blur and backward, 32 × 3 × 224², σ = {sigma:g}"
        yield Case(name, train(compiled), {"torch conv2d": train(partial(_convolve, sigma))}, target_ratio=3)
        yield Case(f"{name}, beside eager", train(compiled), {"eager": train(eager)}, target_ratio=1)


def _convolve(sigma, images):
    import torch
    from torch.nn.functional import conv2d, pad

    radius = round(3 * sigma)
    taps = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1, device=images.device) / sigma) ** 2, 0)
    across = taps.expand(3, 1, 1, -1)
    return conv2d(conv2d(pad(images, (radius,) * 4, mode="reflect"), across, groups=3), across.mT, groups=3)
