"""Standardizes the pooled features of an instance-normalized classifier during training.

Shapes as similar as faces differ in a small component of their pooled features, and no layer of such a
network subtracts the common component, so the loss plateaus for many epochs. Afterwards, the standardization
is folded into the head's first linear layer.
"""

import torch
from torch import Tensor, nn

from pointproof.networks.layers import Head


class StandardizedHead(nn.Module):
    def __init__(self, head: Head) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(head.get_parameter("layers.0.linear.weight").shape[1], affine=False)
        self.head = head

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.norm(x))

    @torch.no_grad()
    def fold_standardization(self) -> Head:
        """Return the inner head, modified in place to equal this module in eval mode."""
        weight, bias = (self.head.get_parameter(f"layers.0.linear.{name}") for name in ("weight", "bias"))
        weight.mul_((self.norm.get_buffer("running_var") + self.norm.eps).rsqrt())
        bias.sub_(weight @ self.norm.get_buffer("running_mean"))
        return self.head
