"""`torch.nn.Module`s over the public functions. Images are (batch, channels, *space), as torch has them."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from gpushift.clustering import mean_shift_steps
from gpushift.filters import blur, ranklets
from gpushift.filters.ranks import window_sizes
from gpushift.filters.widths import BlurMethod
from gpushift.ops.borders import BorderMode


class _Scaled(torch.nn.Module):
    """Holds a positive scale. A learned one is kept as its logarithm, so that no step can take it below 0."""

    def __init__(self, name: str, scale: float | Sequence[float], learnable: bool, **options: Any) -> None:
        super().__init__()
        self._name, self._options = name, options
        initial = torch.as_tensor(scale, dtype=torch.float64, device="cpu")
        if initial.ndim > 1 or not (initial > 0 if learnable else initial >= 0).all():
            raise ValueError(f"{name} must be a number above 0, or one for each axis, not {scale}")
        self._initial = initial.tolist()
        logarithm = torch.nn.Parameter(torch.tensor(initial.log().tolist())) if learnable else None
        self.register_parameter(f"log_{name}", logarithm)

    def _get_scale(self) -> Any:
        logarithm = getattr(self, f"log_{self._name}")
        return self._initial if logarithm is None else logarithm.exp()

    def extra_repr(self) -> str:
        learnable = getattr(self, f"log_{self._name}") is not None
        settings = {self._name: self._initial, "learnable": learnable, **self._options}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


class Blur(_Scaled):
    """`gpushift.blur` as a layer, with a sigma that can be learned.

    Parameters
    ----------
    sigma : float or sequence of float
        In pixels: one number, or one for each spatial axis. If it is learned, its first value.
    learnable : bool
        Make its logarithm a parameter, `log_sigma`.
    method : {"extended", "two-width", "equal"}
        As in `gpushift.blur`. Only "extended" can be learned.
    passes : int
        More passes come closer to a Gaussian.
    mode : {"reflect", "mirror", "nearest", "wrap", "constant"}
        What lies beyond the edge.
    ndim : {2, 1, 3}
        How many of the last axes are space.

    Examples
    --------
    >>> import torch, gpushift as gs
    >>> gs.nn.Blur(1.5, learnable=True)(torch.rand(8, 64, 4, 4)).shape
    torch.Size([8, 64, 4, 4])
    """

    def __init__(
        self,
        sigma: float | Sequence[float],
        *,
        learnable: bool = False,
        method: BlurMethod = "extended",
        passes: int = 3,
        mode: BorderMode = "reflect",
        ndim: int = 2,
    ) -> None:
        super().__init__("sigma", sigma, learnable, method=method, passes=passes, mode=mode, ndim=ndim)

    @property
    def sigma(self) -> float | list[float] | Tensor:
        return self._get_scale()

    def forward(self, images: Tensor, sigma: float | Tensor | None = None) -> Tensor:
        """Blur each channel of each image.

        Parameters
        ----------
        images : Tensor of shape (..., *space)
            Such as (batch, channels, height, width).
        sigma : float or Tensor, optional
            In place of the layer's own, such as one for each image in shape (batch, 1).

        Returns
        -------
        Tensor
            Of the same shape and type.
        """
        if sigma is None:
            own = self._get_scale()
            sigma = own.reshape(1, -1) if isinstance(own, Tensor) else own
        return blur(images, sigma, channel_axis=None, **self._options)


class Ranklets(torch.nn.Module):
    """`gpushift.ranklets` as a layer of fixed features, through which no gradient passes.

    Parameters
    ----------
    size : int or sequence of int
        The side of each window, an even number.
    mode : {"reflect", "mirror", "nearest", "wrap", "constant"}
        What lies beyond the edge.

    Examples
    --------
    >>> import torch, gpushift as gs
    >>> gs.nn.Ranklets((4, 8))(torch.rand(8, 3, 32, 32)).shape
    torch.Size([8, 18, 32, 32])
    """

    def __init__(self, size: int | Sequence[int], *, mode: BorderMode = "reflect") -> None:
        super().__init__()
        self.size, self.mode = window_sizes(size), mode

    def forward(self, images: Tensor) -> Tensor:
        """The responses, as channels.

        Parameters
        ----------
        images : Tensor of shape (batch, channels, height, width)
            The batch axis may be left out.

        Returns
        -------
        Tensor of shape (batch, channels × sizes × 3, height, width)
            For each channel and then each size: vertical, horizontal and diagonal. In the images' type if
            that is floating, and else float32.
        """
        if images.ndim not in (3, 4):
            raise ValueError(f"images must have shape (batch, channels, height, width), not {images.shape}")
        responses = ranklets(images, self.size, mode=self.mode, channel_axis=None)
        features = responses.flatten(0, 1).movedim(0, -3).flatten(-4, -3)
        return features.to(images.dtype) if images.is_floating_point() else features

    def extra_repr(self) -> str:
        return f"size={self.size}, mode={self.mode!r}"


class MeanShiftSteps(_Scaled):
    """`gpushift.mean_shift_steps` as a layer, with a bandwidth that can be learned.

    Parameters
    ----------
    bandwidth : float or sequence of float
        The Gaussian's standard deviation: one number, or one an axis. If it is learned, its first value.
    steps : int
        How many.
    learnable : bool
        Make its logarithm a parameter, `log_bandwidth`.
    metric : {"euclidean", "cosine"}
        The distance.
    blurring : bool
        Take each step on the moved points.

    Examples
    --------
    >>> import torch, gpushift as gs
    >>> gs.nn.MeanShiftSteps(0.5, learnable=True)(torch.rand(4, 100, 8)).shape
    torch.Size([4, 100, 8])
    """

    def __init__(
        self,
        bandwidth: float | Sequence[float],
        steps: int = 5,
        *,
        learnable: bool = False,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        blurring: bool = False,
    ) -> None:
        super().__init__("bandwidth", bandwidth, learnable, steps=steps, metric=metric, blurring=blurring)

    @property
    def bandwidth(self) -> float | list[float] | Tensor:
        return self._get_scale()

    def forward(self, points: Tensor, weights: Tensor | None = None) -> Tensor:
        """Move each set of points toward its modes.

        Parameters
        ----------
        points : Tensor of shape (..., n, d)
            Leading axes are a batch of separate sets.
        weights : Tensor of shape (..., n), optional
            0 for padding.

        Returns
        -------
        Tensor of shape (..., n, d)
            The moved points.
        """
        return mean_shift_steps(points, self._get_scale(), weights=weights, **self._options)
