"""`blur` beside OpenCV on the CPU, and beside CuPy and torch on the GPU."""

import numpy as np

import gpushift as gs
from bench.timing import Case, optional_peers


def cases(setting):
    rng = np.random.default_rng(0)
    jobs = [("4K float32", (2160, 3840), "float32", sigma) for sigma in (5, 20, 50, 100)]
    jobs += [("1080p RGB uint8", (1080, 1920, 3), "uint8", sigma) for sigma in (5, 20, 50, 100)]
    jobs += [
        *[("4K float32", (2160, 3840), "float32", sigma) for sigma in (1, 2)],
        *[("1080p RGB uint8", (1080, 1920, 3), "uint8", sigma) for sigma in (1, 2)],
        *[("64×64 float32", (64, 64), "float32", sigma) for sigma in (1, 2, 5)],
        ("64×64 RGB uint8", (64, 64, 3), "uint8", 2),
        ("481×643 RGBA uint8", (481, 643, 4), "uint8", 8),
        ("2048×2048 uint16", (2048, 2048), "uint16", 8),
        ("2001×3001 float64", (2001, 3001), "float64", 8),
        ("50 megapixels float32", (6000, 8400), "float32", 8),
    ]
    for label, shape, dtype, sigma in jobs:
        headline = label[:2] in ("4K", "10") and sigma >= 5
        shape = tuple(min(n, 64) for n in shape) if setting.quick else shape
        host = (rng.random(shape, dtype=np.float32) * 255).astype(dtype)
        image, on_gpu = setting.array(host), setting.device == "cuda"
        if on_gpu:
            peers = optional_peers(_cupy_peers, host, sigma)
            peers |= optional_peers(_torch_peers, host, sigma, setting.torch_device)
        else:
            peers = (
                _torch_peers(host, sigma, "cpu")
                if setting.library == "portable"
                else _opencv_peers(host, sigma)
            )
        yield Case(
            f"blur, {label}, σ = {sigma}",
            lambda image=image, sigma=sigma: gs.blur(image, sigma),
            peers,
            target_ratio=1 if setting.library == "portable" else 0.5 if shape[:2] == (64, 64) else 2,
            target_ms=0.12 if on_gpu and headline and dtype == "float32" and sigma <= 50 else None,
            floor_bytes=2 * host.nbytes,
        )


def _odd(width):
    return 2 * int(width / 2) + 1


def _thrice(step, image):
    return step(step(step(image)))


def _opencv_peers(image, sigma):
    import cv2

    box, stack = _odd(np.sqrt(4 * sigma**2 + 1)), 2 * round(np.sqrt(6 * sigma**2 + 1) - 1) + 1
    peers = {"cv2.GaussianBlur": lambda: cv2.GaussianBlur(image, (0, 0), sigma)}
    if image.shape[:2] == (64, 64):
        return peers
    peers["cv2.blur three times"] = lambda: _thrice(lambda x: cv2.blur(x, (box, box)), image)
    if image.dtype != np.float64:
        peers["cv2.stackBlur"] = lambda: cv2.stackBlur(image, (stack, stack))
    return peers


def _cupy_peers(host, sigma):
    import cupy
    from cupyx.scipy import ndimage

    image, box = cupy.asarray(host), _odd(np.sqrt(4 * sigma**2 + 1))
    sigmas = (sigma, sigma, 0)[: image.ndim]

    def transformed():  # Left to itself, CuPy would transform integers in double precision.
        return cupy.fft.rfft2(image.astype(np.promote_types(image.dtype, "f4"), copy=False), axes=(0, 1))

    spectrum = ndimage.fourier_gaussian(cupy.ones(transformed().shape, "f4"), sigmas, image.shape[1], axis=1)

    def by_sums(values):
        for _ in range(2):
            padding = [(box // 2 + 1, box // 2)] + [(0, 0)] * (values.ndim - 1)
            sums = cupy.cumsum(cupy.pad(values, padding, "symmetric"), axis=0, dtype="f4")
            values = ((sums[box:] - sums[:-box]) / box).swapaxes(0, 1)
        return values

    return {
        "cupyx gaussian_filter": lambda: ndimage.gaussian_filter(image, sigmas, truncate=3),
        "cuFFT": lambda: cupy.fft.irfft2(transformed() * spectrum, axes=(0, 1)),
        "CuPy cumsum": lambda: _thrice(by_sums, image),
    }


def _torch_peers(host, sigma, device):
    import torch

    planes = torch.from_numpy(np.moveaxis(np.atleast_3d(host), 2, 0).astype("f4", order="C")).to(device)[None]
    radius, channels = round(3 * sigma), planes.shape[1]
    taps = torch.softmax(-0.5 * (torch.arange(-radius, radius + 1.0, device=device) / sigma) ** 2, 0)
    taps = taps.repeat(channels, 1, 1, 1)

    def separable():
        rows = torch.conv2d(planes, taps, padding=(0, radius), groups=channels)
        return torch.conv2d(rows, taps.mT, padding=(radius, 0), groups=channels)

    return {"torch conv2d": separable}
