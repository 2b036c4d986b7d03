"""Tracking as a user would write it in plain torch: the peers on a GPU and of the portable path.

They check nothing, and the trackers neither notice a loss nor keep targets apart.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as nn


def _bins(bytes_: Tensor) -> Tensor:
    red, green, blue = (bytes_ >> 4).long().unbind(-1)
    return red * 256 + green * 16 + blue


def back_project(image: Tensor, sample: Tensor) -> Tensor:
    counts = torch.bincount(_bins(sample).flatten(), minlength=4096)
    return (counts / counts.max())[_bins(image)]


def shift_box(weights: Tensor, box: list[int]) -> list[int]:
    (x, y, width, height), (rows, columns) = box, weights.shape
    across, down = (torch.arange(side, device=weights.device) for side in (width, height))
    for _ in range(100):
        patch = weights[y : y + height, x : x + width].float()
        if not (total := patch.sum()):
            break
        dx = round(float((patch.sum(0) * across).sum() / total) - width / 2)
        dy = round(float((patch.sum(1) * down).sum() / total) - height / 2)
        moved = min(max(x + dx, 0), columns - width), min(max(y + dy, 0), rows - height)
        if moved == (x, y):
            break
        x, y = moved
    return [x, y, width, height]


def cam_shift(weights: Tensor, box: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, the sides and the axes."""
    x, y, width, height = shift_box(weights, box)
    patch = weights[max(y - 10, 0) : y + height + 10, max(x - 10, 0) : x + width + 10].float()
    places = torch.stack(
        torch.meshgrid(*(torch.arange(n, device=patch.device) for n in patch.shape), indexing="ij")
    )
    places, shares = places.flatten(1).float(), patch.flatten() / (patch.sum() + 1e-12)
    centre = places @ shares
    places -= centre[:, None]
    variances, axes = torch.linalg.eigh(places * shares @ places.T)
    return centre, 4 * variances.abs().sqrt(), axes


class _Patches:
    def __init__(self, frame: Tensor, boxes: Any) -> None:
        boxes = torch.tensor(boxes, dtype=torch.float32, device=frame.device).reshape(-1, 4)
        self.centres, self.sizes = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]
        self.load(frame)

    def load(self, frame: Tensor) -> None:
        self.image = frame.reshape(*frame.shape[:2], -1).permute(2, 0, 1)[None].float()

    def steps(self, side: int) -> Tensor:
        """(side, side, 2): x and y, from -0.5 to 0.5."""
        along = (torch.arange(side, device=self.image.device) + 0.5) / side - 0.5
        return torch.stack(torch.meshgrid(along, along, indexing="xy"), -1)

    def sample(self, centres: Tensor, extents: Tensor, side: int) -> Tensor:
        places = centres[:, None, None] + self.steps(side) * extents[:, None, None]
        grid = places.reshape(1, -1, side, 2) * 2 / places.new_tensor(self.image.shape[:1:-1]) - 1
        patches = nn.grid_sample(self.image, grid, padding_mode="border", align_corners=False) / 256
        return patches[0].unflatten(1, (-1, side)).transpose(0, 1).expand(-1, 3, -1, -1)

    def bins(self, patches: Tensor) -> Tensor:
        red, green, blue = (patches * 12).long().flatten(2).unbind(1)
        return (red * 12 + green) * 12 + blue

    def histograms(self, bins: Tensor, votes: Tensor) -> Tensor:
        counts = votes.new_zeros(len(bins), 12**3).scatter_add_(1, bins, votes.expand_as(bins))
        return counts / counts.sum(1, keepdim=True)


class KernelTracker(_Patches):
    """Comaniciu, Ramesh and Meer's, on patches of the same resolution as gpushift's."""

    def __init__(self, frame: Tensor, boxes: Any) -> None:
        super().__init__(frame, boxes)
        self.places = self.steps(20).flatten(0, 1)
        self.kernel = (1 - 4 * self.places.square().sum(1)).clamp(0)
        self.models = self.histograms(self.bins(self.sample(self.centres, self.sizes, 20)), self.kernel)

    def update(self, frame: Tensor) -> Tensor:
        self.load(frame)
        for _ in range(20):
            bins = self.bins(self.sample(self.centres, self.sizes, 20))
            ratios = self.models / (self.histograms(bins, self.kernel) + 1e-12)
            weights = ratios.gather(1, bins).sqrt() * (self.kernel > 0)
            steps = weights @ self.places / (weights.sum(1, keepdim=True) + 1e-12) * self.sizes
            self.centres = self.centres + steps
            if steps.abs().max() < 1:
                break
        return torch.cat([self.centres - self.sizes / 2, self.sizes], 1)


class Tracker(_Patches):
    """The filter, back-projection and size trials of `gs.Tracker`, at the same resolutions."""

    def __init__(self, frame: Tensor, boxes: Any) -> None:
        super().__init__(frame, boxes)
        angles = torch.arange(8, device=frame.device)[:, None, None] * math.pi / 4
        self.cosines, self.sines = angles.cos(), angles.sin()
        self.trials = (0.05 * self.sizes.new_tensor([(0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])).exp()
        reach = (self.steps(48) * 4.8).flatten(0, 1)
        self.zones = (1 - reach.square().sum(1)).clamp(0), (reach.abs().amax(1) > 1).float()
        self.colours, self.filters = self.survey(), self.sizes.new_zeros(len(self.sizes), 12, 26, 26)
        self.focus = nn.pad((-3 * self.steps(10).square().sum(-1)).exp(), (0, 16, 0, 16))
        spectra = self.look()[0]
        for _ in range(20):
            self.learn(spectra, self.respond(spectra, self.filters), 0 * self.centres, 0.85)

    def survey(self) -> Tensor:
        bins = self.bins(self.sample(self.centres, 2.4 * self.sizes, 48))
        return torch.stack([self.histograms(bins, zone) for zone in self.zones])

    def describe(self, patches: Tensor) -> Tensor:
        grey = patches.mean(1, keepdim=True)
        dx, dy = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
        edges = nn.avg_pool2d((dx * self.cosines + dy * self.sines - 0.707 * dx.hypot(dy)).relu(), 3) * 3.4
        contrast = nn.avg_pool2d(edges.square().sum(1, keepdim=True), 3, 1, 1) + 0.04**2
        colour = nn.avg_pool2d(patches[..., 1:-1, 1:-1], 3)
        grey = colour.mean(1, keepdim=True)
        return torch.cat([edges * contrast.rsqrt(), 4 * (colour - grey), 2.5 * grey], 1)

    def look(self) -> tuple[Tensor, Tensor]:
        patches = self.sample(self.centres, 1.2 * self.sizes * 80 / 30, 80)
        cells, shares = self.describe(patches), self.colours[0] / (self.colours.sum(0) + 1e-4)
        likeness = shares.gather(1, self.bins(patches[..., 1:-1, 1:-1])).view(-1, 1, 78, 78)
        blurred = nn.avg_pool2d(nn.avg_pool2d(likeness, 3), 10, 1)[:, 0]
        return torch.fft.rfft2(cells - cells.mean((2, 3), keepdim=True)), blurred

    def respond(self, spectra: Tensor, filters: Tensor) -> Tensor:
        return torch.fft.irfft2((spectra * torch.fft.rfft2(filters).conj()).sum(1))[:, :17, :17]

    def learn(self, spectra: Tensor, response: Tensor, shifts: Tensor, rate: float) -> None:
        wanted = (-(17 * self.steps(17) - shifts[:, None, None]).square().sum(-1) / 1.45).exp()
        gradient = torch.fft.irfft2(spectra * torch.fft.rfft2(wanted - response, (26, 26))[:, None].conj())
        direction = gradient * self.focus
        slope, change = (gradient * direction).sum((1, 2, 3)), self.respond(spectra, direction)
        length = slope / (change.square().sum((1, 2)) + 10 * slope + 1e-12)
        self.filters += rate * length[:, None, None, None] * direction

    def update(self, frame: Tensor) -> Tensor:
        self.load(frame)
        spectra, blurred = self.look()
        response = self.respond(spectra, self.filters)
        peaks = (response + blurred).flatten(1).argmax(1)
        shifts = torch.stack([peaks % 17, peaks // 17], 1) - 8.0
        self.centres = self.centres + shifts * self.sizes * 0.12
        tried = self.sizes[:, None] * self.trials
        patches = self.sample(self.centres.repeat_interleave(5, 0), 1.2 * tried.flatten(0, 1) * 32 / 30, 32)
        matches = (self.describe(patches).unflatten(0, (-1, 5)) * self.filters[:, None, :, :10, :10]).sum(
            (2, 3, 4)
        )
        self.sizes = self.sizes.lerp(self.sizes * self.trials[matches.argmax(1)], 0.5)
        self.learn(spectra, response, shifts, 0.45)
        self.colours.lerp_(self.survey(), 0.05)
        return torch.cat([self.centres - self.sizes / 2, self.sizes], 1)
