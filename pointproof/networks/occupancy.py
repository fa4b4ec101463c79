"""Occupancy networks: they encode a cloud as a field of occupancy logits.

Both work in the box that `fit_to_box` defines.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.networks.layers import Dense
from pointproof.networks.unet import UNet
from pointproof.ops.backends.torch import gather_points
from pointproof.specs.architectures import ConvONetSpec, ONetSpec

Field = Callable[[Tensor], Tensor]
"""Query points (B, Q, 3) → their occupancy logits (B, Q)."""

SHAPE_SIDE, FIELD_SIDE = 0.9, 1.1
_BLOCK_COUNT = 5
_PERIOD, _FILTER_COUNT = 1.2, 32


def fit_to_box(points: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, 3) → the center (B, 1, 3) and scale (B, 1, 1) that make the longest side `SHAPE_SIDE`."""
    low, high = points.detach().aminmax(dim=1, keepdim=True)
    return (low + high) / 2, SHAPE_SIDE / (high - low).amax(2, keepdim=True).clamp(min=1e-12)


def _build_linear(in_features: int, out_features: int, zero_initialized: bool = False) -> Dense:
    layer = Dense(in_features, out_features, norm=None, slope=1)
    for parameter in layer.parameters() if zero_initialized else ():
        nn.init.zeros_(parameter)
    return layer


class ResidualBlock(nn.Module):
    """(..., in_features) → (..., out_features). It is initialized to equal its shortcut."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.first = Dense(in_features, out_features, norm=None)
        self.second = _build_linear(out_features, out_features, zero_initialized=True)
        self.shortcut = (
            _build_linear(in_features, out_features) if in_features != out_features else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.shortcut(x) + self.second(self.first(x.relu()))
        return y


class PointEncoder(nn.Module):
    """Pointwise residual blocks, with pooled features concatenated between them."""

    def __init__(self, in_features: int, width: int) -> None:
        super().__init__()
        self.first = _build_linear(in_features, 2 * width)
        self.blocks = nn.ModuleList(ResidualBlock(2 * width, width) for _ in range(_BLOCK_COUNT))

    def forward(self, x: Tensor, pool: Callable[[Tensor], Tensor]) -> Tensor:
        """x (B, N, in_features) → (B, N, width). `pool` preserves the shape of its input."""
        y: Tensor = self.blocks[0](self.first(x))
        for block in self.blocks[1:]:
            y = block(torch.cat([y, pool(y)], -1))
        return y


class OccupancyNetwork(nn.Module, ABC):
    @abstractmethod
    def field(self, points: Tensor) -> Field:
        """Encode points (B, N, 3)."""

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) → (B, N): the field at the points themselves."""
        center, scale = fit_to_box(points)
        normalized = (points - center) * scale
        return self.field(normalized)(normalized)


class Harmonics(nn.Module):
    """A cloud's lowest Fourier coefficients, and learned filters that turn them into query point features."""

    frequencies: Tensor

    def __init__(self, cycles: int) -> None:
        super().__init__()
        lattice = torch.cartesian_prod(*[torch.arange(-cycles, cycles + 1.0)] * 3)
        half = lattice[len(lattice) // 2 + 1 :]  # the other half holds the conjugates
        frequencies = half[half.norm(dim=1) <= cycles].T * (math.tau / _PERIOD)
        self.register_buffer("frequencies", frequencies, persistent=False)
        # Each filter starts as a Gaussian with its own width and a random offset from the query point.
        widths = torch.logspace(-1.7, -0.8, _FILTER_COUNT)
        blurs = (frequencies.square().sum(0)[:, None] * widths**2 / -2).exp()
        phases = frequencies.T @ (torch.randn(3, _FILTER_COUNT) * widths)
        self.filters = nn.Parameter(torch.view_as_real(torch.polar(blurs, phases)))

    def forward(self, points: Tensor) -> Callable[[Tensor], Tensor]:
        """points (B, N, 3) → a function from query points (B, Q, 3) to their features (B, Q, filters)."""
        phases = points @ self.frequencies
        coefficients = torch.complex(phases.cos().mean(1), -phases.sin().mean(1))
        # This makes the features' magnitude independent of the surface area.
        coefficients = coefficients / coefficients.abs().square().sum(1, keepdim=True)
        filtered = 4 * coefficients[..., None] * torch.view_as_complex(self.filters)
        real, imaginary = filtered.real.contiguous(), filtered.imag.contiguous()

        def features(query_points: Tensor) -> Tensor:
            phases = query_points @ self.frequencies
            return phases.cos() @ real - phases.sin() @ imaginary

        return features


class ONet(OccupancyNetwork):
    """One code for the whole shape, which scales and shifts the decoder (Mescheder et al., CVPR 2019)."""

    def __init__(self, spec: ONetSpec) -> None:
        super().__init__()
        width = spec.decoder
        self.encoder = PointEncoder(3, spec.encoder)
        self.pooled = Dense(spec.encoder, spec.code, norm="instance", slope=1)
        self.conditions = _build_linear(spec.code, (2 * _BLOCK_COUNT + 1) * 2 * width, zero_initialized=True)
        self.harmonics = Harmonics(spec.harmonics) if spec.harmonics else None
        self.first = _build_linear(3 + _FILTER_COUNT * bool(spec.harmonics), width)
        self.layers = nn.ModuleList(
            _build_linear(width, width, zero_initialized=n % 2 == 1) for n in range(2 * _BLOCK_COUNT)
        )
        self.out = _build_linear(width, 1)

    def field(self, points: Tensor) -> Field:
        code = self.pooled.pool_max(self.encoder(points, lambda x: x.amax(1, keepdim=True).expand_as(x)))
        # Adam updates all weights by similar amounts, so the output would change in proportion to this size.
        code = code * (8 / code.shape[1])
        scales, shifts = (
            self.conditions(code).view(len(code), 2, -1, 1, self.out.linear.in_features).unbind(1)
        )
        conditions = list(zip((1 + scales).unbind(1), shifts.unbind(1), strict=True))
        features = self.harmonics and self.harmonics(points)

        def apply_condition(x: Tensor, index: int) -> Tensor:
            scale, shift = conditions[index]
            return torch.addcmul(shift.to(x.dtype), x, scale.to(x.dtype)).relu_()

        def decode(query_points: Tensor) -> Tensor:
            x = self.first(
                torch.cat([query_points, features(query_points)], -1) if features else query_points
            )
            for n in range(0, len(self.layers), 2):
                x = x + self.layers[n + 1](apply_condition(self.layers[n](apply_condition(x, n)), n + 1))
            return self.out.forward(apply_condition(x, -1))[..., 0].to(query_points.dtype)

        return decode


class ConvONet(OccupancyNetwork):
    """Features on three planes, smoothed by a U-Net and sampled at query points (Peng et al., ECCV 2020)."""

    def __init__(self, spec: ConvONetSpec) -> None:
        super().__init__()
        width, self.resolution = spec.width, spec.resolution
        self.encoder = PointEncoder(3, width)
        self.code = _build_linear(width, width)
        self.unet = UNet(width, spec.unet)
        self.first = _build_linear(3, width)
        self.conditions = nn.ModuleList(_build_linear(width, width) for _ in range(_BLOCK_COUNT))
        self.blocks = nn.ModuleList(ResidualBlock(width, width) for _ in range(_BLOCK_COUNT))
        self.out = _build_linear(width, 1)

    def field(self, points: Tensor) -> Field:
        resolution = self.resolution
        grid_positions = (_project_to_planes(points.detach()) + 1) * resolution / 2
        column, row = grid_positions.long().clamp(0, resolution - 1).unbind(-1)
        cells = row * resolution + column  # (3B, N)

        def scatter_to_planes(x: Tensor, reduction: str) -> Tensor:
            x = x.repeat_interleave(3, 0).to(points.dtype)
            planes = x.new_zeros(len(x), resolution * resolution, x.shape[2])
            return planes.scatter_reduce(1, cells[..., None].expand_as(x), x, reduction, include_self=False)

        # Each cell is represented by its highest point index, so pooling needs no dense plane.
        indices = torch.arange(cells.shape[1], device=cells.device).expand_as(cells)
        representatives = (
            cells.new_zeros(len(cells), resolution * resolution)
            .scatter_reduce(1, cells, indices, "amax")
            .gather(1, cells)
        )

        def pool(x: Tensor) -> Tensor:
            repeated = x.repeat_interleave(3, 0).to(points.dtype)
            maxima = repeated.scatter_reduce(
                1, representatives[..., None].expand_as(repeated), repeated, "amax", include_self=False
            )
            return gather_points(maxima, representatives).view(len(x), 3, *x.shape[1:]).sum(1).to(x.dtype)

        features = self.code(self.encoder(points, pool))
        planes = self.unet(
            scatter_to_planes(features, "mean").unflatten(1, (resolution, resolution)).permute(0, 3, 1, 2)
        )

        def decode(query_points: Tensor) -> Tensor:
            samples = F.grid_sample(
                planes, _project_to_planes(query_points)[:, None], padding_mode="border", align_corners=False
            )
            local = samples[:, :, 0].unflatten(0, (-1, 3)).sum(1).mT.contiguous()
            x = self.first(query_points)
            for condition, block in zip(self.conditions, self.blocks, strict=True):
                x = block(x + condition(local))
            return self.out.forward(x.relu())[..., 0].to(query_points.dtype)

        return decode


def _project_to_planes(points: Tensor) -> Tensor:
    """(B, N, 3) → (3B, N, 2) in [−1, 1]: each cloud on its xy, yz and zx planes."""
    scaled = points * (2 / FIELD_SIDE)
    return torch.stack([scaled.mT, scaled.roll(-1, -1).mT], -1).flatten(0, 1)
