"""Attacks that run projected gradient ascent on the cross-entropy."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Draws, Epsilon
from pointproof.specs.attacks.parameters import Steps


class GradientAttack(AttackSpec):
    """Projected gradient ascent on the cross-entropy. The last iterate is returned."""

    steps: Steps = 250
    step_size: float | None = Field(None, gt=0, le=1e9)
    """In the same units as `epsilon`. By default a 25th of it, as in the ε-Mesh paper, or what
    crosses the budget 2.5 times if the steps are too few for that."""
    anneal: bool = False
    """Shrink the step to a thirtieth by the end, by default from all of `epsilon`. That takes fewer steps."""
    history: bool = False
    """Record the attacked model's loss and accuracy by step."""
    draws: Draws = 4  # with no momentum, nothing else averages over EOT samples

    implementation = "pointproof.attacks.pgd:run_pgd"

    @property
    def passes(self) -> int:
        return self.steps


class PGD(GradientAttack):
    """Signed gradient steps, with each coordinate's change bounded (Madry et al., ICLR 2018)."""

    name: Literal["pgd"] = "pgd"
    epsilon: Epsilon = 0.01

    kind = "linf"


class PGDL2(GradientAttack):
    """Normalized gradient steps, with the L2 norm of the whole perturbation bounded."""

    name: Literal["pgd-l2"] = "pgd-l2"
    epsilon: Epsilon = 1.25

    kind = "cloud-l2"


class EpsMesh(GradientAttack):
    """Slides each point within its own triangle, so the surface stays as it is (Cengiz et al., 2024)."""

    name: Literal["eps-mesh"] = "eps-mesh"
    epsilon: Epsilon = 1.0
    step_size: float = Field(0.1, gt=0, le=1e9)
    """The norm of each step over the whole cloud, on the unit sphere."""
    projection: Literal["perpendicular", "central"] = "perpendicular"
    """A point that leaves goes to the triangle's nearest point, or back toward where it started."""
    max_frame_change: float | None = Field(None, ge=0, le=1)
    """For a sequence: the most that a barycentric coordinate changes between consecutive frames. By default
    0, so all frames share their coordinates, unless they differ in topology."""
    frames_per_step: int = Field(2, ge=1, le=1000)
    """How many frames each step evaluates, if they share their coordinates."""

    implementation = "pointproof.attacks.eps_mesh:run_eps_mesh"
    kind = "triangle"

    def get_coordinate_bound(self) -> float:
        return self.max_frame_change or 0

    def get_sampled_frame_count(self) -> int | None:
        return None if self.max_frame_change or self.history else self.frames_per_step

    def explain_unsuitable_sequence(self, has_shared_topology: bool) -> str | None:
        if has_shared_topology or self.max_frame_change is None:
            return None
        return (
            "`max_frame_change` needs meshes with the same faces in all frames, but these frames do not "
            "match. Register them to one mesh, or remove it so that `temporal_weight` applies."
        )
