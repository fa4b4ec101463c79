"""Replaces `pointnet2_ops.pointnet2_modules`. Names and state-dict keys are the original's."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pointproof.networks.drop_ins import pointnet2_utils


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    layers = nn.Sequential()
    for input_width, output_width in pairwise(mlp_spec):
        layers.append(nn.Conv2d(input_width, output_width, 1, bias=not bn))
        layers.extend([nn.BatchNorm2d(output_width), nn.ReLU()] if bn else [nn.ReLU()])
    return layers


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction with one ball query and MLP per radius. `npoint=None` groups all points."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[float | None],
        nsamples: Sequence[int | None],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint = npoint
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, nsample, (input_width, *widths) in zip(radii, nsamples, mlps, strict=True):
            if npoint is None or radius is None or nsample is None:
                self.groupers.append(pointnet2_utils.GroupAll(use_xyz))
            else:
                self.groupers.append(pointnet2_utils.QueryAndGroup(radius, nsample, use_xyz))
            self.mlps.append(build_shared_mlp([input_width + 3 * use_xyz, *widths], bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """xyz (B, N, 3), features (B, C, N) → centers (B, npoint, 3) and features (B, C', npoint)."""
        centers = None
        if self.npoint is not None:
            indices = pointnet2_utils.furthest_point_sample(xyz, self.npoint)
            centers = pointnet2_utils.gather_operation(xyz.mT, indices).mT.contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(grouper(xyz, centers, features)).max(-1).values for grouper, mlp in scales]
        return centers, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction with a single radius."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation by inverse-distance interpolation over the three nearest known points."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self, unknown: Tensor, known: Tensor | None, unknow_feats: Tensor | None, known_feats: Tensor
    ) -> Tensor:
        """unknown (B, n, 3), known (B, m, 3), their features (B, C1, n) and (B, C2, m) → (B, C', n)."""
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, indices = pointnet2_utils.three_nn(unknown, known)
            weights = 1 / (distances + 1e-8)
            features = pointnet2_utils.three_interpolate(known_feats, indices, weights / weights.sum(2, True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        output: Tensor = self.mlp(features.unsqueeze(-1))
        return output.squeeze(-1)
