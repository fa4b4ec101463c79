"""The base of every defense's spec. A plug-in imports from here."""

from typing import ClassVar

from pointproof.specs.methods import Method


class DefenseSpec(Method):
    """The base of all defenses. `implementation` takes (spec, clouds (B, N, C), `Helpers`).

    It returns (B, M, C), or a list of (M, C) if their sizes differ. The clouds are z up on the unit sphere,
    and gradients must flow from the result back to them.
    """

    random: ClassVar[bool] = False
    keeps_channels: ClassVar[bool] = True
    """False if it generates points, which have no intensity or normals."""
    cost: ClassVar[float] = 0
    """Its approximate duration in PointNet passes. It determines task sizes."""

    @property
    def cheap(self) -> bool:
        """Whether suites attack through it even without `adaptive`."""
        return self.cost <= 20
