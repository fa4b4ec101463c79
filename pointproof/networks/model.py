"""A network together with its card."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pointproof.errors import InputError
from pointproof.specs.axes import parse_axes
from pointproof.specs.cards import Card

Network = Callable[[Tensor], Tensor]


class Model(nn.Module):
    """Takes z-up clouds, and passes them to its network in the frame and layout that the card states.

    A classifier's network returns logits. `networks.adapter` makes a user's network do so.

    Attributes:
        digest: The SHA-256 of the weights, or empty if they came from no file.
        fused_patterns: The names of the patterns that were fused. Empty for the reference model.
        warnings: What probing could not determine about the network.
    """

    axes: Tensor

    def __init__(
        self,
        card: Card,
        network: Network,
        device: torch.device,
        digest: str = "",
        fused_patterns: tuple[str, ...] = (),
        warnings: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self.card, self.network, self.digest, self.fused_patterns = card, network, digest, fused_patterns
        self.warnings = warnings
        self.register_buffer("axes", build_axes_matrix(card).to(device), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.axes.device

    @property
    def fused(self) -> bool:
        return bool(self.fused_patterns)

    def forward(self, clouds: Tensor) -> Tensor:
        """(B, N, 3 + channels), z up → logits (B, classes). Gradients flow through the center and scale."""
        return self.run(normalize(clouds, self.card))

    def run(self, clouds: Tensor) -> Tensor:
        """Like `forward`, for clouds that are already normalized. An autoencoder returns z-up clouds."""
        card = self.card
        inputs = clouds if card.up in (None, "z") else clouds @ self.axes.to(clouds.dtype)
        out = self.network(to_network_layout(inputs, card))
        if card.kind != "classifier":
            return out @ self.axes.T if card.kind in ("autoencoder", "pu-net") else out
        if out.shape != (len(clouds), len(card.classes)):
            expected = [len(clouds), len(card.classes)]
            raise InputError(
                f"{card.name} returned shape {list(out.shape)}, but its `classes` call for {expected}"
            )
        return out


def to_network_layout(clouds: Tensor, card: Card) -> Tensor:
    """For a network that takes (B, T, N, C), a single cloud is a sequence without motion."""
    if card.frames and clouds.dim() == 3:
        clouds = clouds[:, None].expand(-1, card.frames, -1, -1)
    return clouds.mT if card.layout == "channels-first" else clouds


def build_axes_matrix(card: Card) -> Tensor:
    """(C, C): maps positions and normals from z up to the card's `up`. The identity if that is None."""
    order, signs = parse_axes(card.up or "z")
    matrix = torch.eye(3 + len(card.channels))
    for columns in card.vector_columns:
        matrix[:, columns] = matrix[:, columns][:, order] * torch.tensor(signs)
    return matrix


def normalize(clouds: Tensor, card: Card) -> Tensor:
    """Apply the card's `normalization` to the positions of (B, N, 3 + channels), differentiably."""
    if card.normalization == "none":
        return clouds
    points = clouds[..., :3] if card.channels else clouds
    points = points - points.mean(1, keepdim=True)
    if card.normalization == "unit-sphere":
        # The backward pass of `max` is one scatter, where that of `amax` also counts ties.
        radii = points.norm(dim=-1, keepdim=True).max(1, keepdim=True).values
        points = points / radii.clamp(min=1e-12)
    return torch.cat([points, clouds[..., 3:]], -1) if card.channels else points
