"""Attacks that return a mesh."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.parameters import LearningRate, Restarts, Steps
from pointproof.specs.base import Reference, ensure_list

FRESH_SAMPLE_COUNT = 32
"""How many samples of its surface an adversarial mesh is scored on."""


class MeshDeform(AttackSpec):
    """Deforms the mesh smoothly and without folds, so that fresh samples of its surface fool the model."""

    name: Literal["mesh-deform"] = "mesh-deform"
    epsilon: Epsilon = 0.1
    steps: Steps = 60
    """The gradient steps of the first run. A mesh that resists gets up to 7.5 times as many in all."""
    draws: int = Field(1, ge=1, le=64)
    """The fresh samples of the surface that each step averages, for each model."""
    smoothing: int = Field(0, ge=0, le=16)
    """How many times the displacement field is blurred. A smoother deformation is a weaker attack."""
    heading: bool = False
    """Rotate each sample about the up axis at random."""
    noise: float = Field(0, ge=0, le=1e9)
    """The standard deviation of the sensor noise added to each sample, in the same units as `epsilon`."""
    transfer: bool = False
    """Warp each sample at random, and stop only at a wide margin, so that other models are fooled too."""
    ensemble: Annotated[tuple[Reference, ...], BeforeValidator(ensure_list)] = Field((), max_length=8)
    """Further models that are attacked together with the source."""

    implementation = "pointproof.attacks.mesh_deform:run_mesh_deform"
    kind = "deformation"

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        return tuple((name, "classifier") for name in self.ensemble)

    @property
    def passes(self) -> int:
        return 5 * self.steps * self.draws * (1 + 4 * len(self.ensemble))


class MeshAttack(AttackSpec):
    """Moves each vertex, with penalties on Chamfer distance, edges and Laplacian (Zhang et al., 2023)."""

    name: Literal["mesh-attack"] = "mesh-attack"
    epsilon: Epsilon = 0.1
    steps: Steps = 1500
    restarts: Restarts = 10
    learning_rate: LearningRate = 0.01
    weight: float = Field(10, ge=0, le=1e6)
    """The penalties' weight in the first run. Later runs bisect it between 0 and 8 times this."""

    implementation = "pointproof.attacks.mesh_attack:run_mesh_attack"
    kind = "vertex"

    @property
    def passes(self) -> int:
        return 2 * self.steps * self.restarts
