"""Attacks that add points and move none."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pointproof.specs.attacks.margin import MarginAttack
from pointproof.specs.attacks.parameters import Kappa, Restarts, Steps


class AdditionAttack(MarginAttack):
    steps: Steps = 500
    kappa: Kappa = 0

    kind = "added-points"


class AddPoints(AdditionAttack):
    """Adds independent points that stay near the surface (Xiang et al., CVPR 2019)."""

    name: Literal["add-points"] = "add-points"
    epsilon: int = Field(512, ge=1)
    """The number of added points."""
    restarts: Restarts = 10
    distance: Literal["chamfer", "hausdorff"] = "chamfer"
    """Whether the mean or the largest squared distance to the clean cloud is minimized."""

    implementation = "pointproof.attacks.addition:run_add_points"


class AddClusters(AdditionAttack):
    """Adds a few compact clusters of points near the surface (Xiang et al., CVPR 2019)."""

    name: Literal["add-clusters"] = "add-clusters"
    epsilon: int = Field(96, ge=1, le=1024)
    """The number of added points, in all clusters together."""
    restarts: Restarts = 5
    clusters: int = Field(3, ge=1, le=32)
    """The number of clusters."""

    implementation = "pointproof.attacks.addition:run_add_clusters"

    @model_validator(mode="after")
    def _validate_cluster_size(self) -> Self:
        if self.epsilon % self.clusters:
            raise ValueError(f"`epsilon` ({self.epsilon}) must be a multiple of `clusters` ({self.clusters})")
        return self
