"""The U-Net that refines ConvONet's planes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.ops.cpu_features import supports_bfloat16


class UNet(nn.Module):
    """(B, channels, H, W) → the same shape."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(_build_level(a, b) for a, b in pairwise((channels, *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise(widths[::-1]))
        self.up = nn.ModuleList(_build_level(2 * width, width) for width in widths[-2::-1])
        self.out = nn.Conv2d(widths[0], channels, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, planes: Tensor) -> Tensor:
        is_reduced = self.training and (planes.is_cuda or supports_bfloat16())
        # A CUDA graph must not capture the cache of converted weights.
        with torch.autocast(planes.device.type, torch.bfloat16, is_reduced, cache_enabled=False):
            skips = [self.down[0](planes)]
            for level in self.down[1:]:
                skips.append(level(F.max_pool2d(skips[-1], 2)))
            x = skips.pop()
            for enlarge, level in zip(self.enlarge, self.up, strict=True):
                x = level(torch.cat([enlarge(x), skips.pop()], 1))
            return self.out.forward(x).to(planes.dtype)


def _build_level(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(out_channels, out_channels, 3, padding=1),
        nn.ReLU(inplace=True),
    )
