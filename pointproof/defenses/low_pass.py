"""A low-pass filter on the neighbor graph. Gradients are exact with the basis held fixed."""

import torch
from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.ops import build_low_pass_filter
from pointproof.specs.defenses import LowPass

_NEIGHBOR_COUNT = 30


def apply_low_pass(spec: LowPass, clouds: Tensor, helpers: Helpers) -> Tensor:
    points = clouds[..., :3]
    low_pass = build_low_pass_filter(points.detach(), spec.m, _NEIGHBOR_COUNT)
    return torch.cat([low_pass(points), clouds[..., 3:]], -1)
