"""The kinds of budget, as planning and reports see them. Their threat models are in `pointproof.threats`."""

from dataclasses import dataclass
from math import inf
from typing import Literal

DisplacementKind = Literal["cloud-l2", "point-l2", "linf", "triangle", "surface"]
BudgetKind = Literal[
    DisplacementKind, "points", "added-points", "rotation", "yaw", "viewpoint", "deformation", "vertex"
]


@dataclass(frozen=True)
class BudgetKindInfo:
    """What is known about a kind of budget without importing torch.

    Attributes:
        threat_model: Its `ThreatModel` class, as `module:name`.
        description: The constraint in words, with `{}` for the size.
        measure: What the size is. Only a length can be given in the file's units.
        contains: The other kinds whose perturbations it allows at equal size.
        needs_mesh: Whether each point must come with its triangle.
        needs_surface: Whether the threat model takes the whole mesh too.
        returns_mesh: Whether it deforms the mesh, from which the model's input is then sampled.
    """

    threat_model: str
    description: str
    measure: Literal["length", "fraction", "count", "rotation angle", "viewing angle"] = "length"
    contains: tuple[BudgetKind, ...] = ()
    needs_mesh: bool = False
    max_size: float = inf
    needs_surface: bool = False
    returns_mesh: bool = False


BUDGET_KINDS: dict[BudgetKind, BudgetKindInfo] = {
    "cloud-l2": BudgetKindInfo(
        "pointproof.threats.norm_balls:CloudL2Ball",
        "the whole perturbation has an L2 norm of at most {}",
    ),
    "point-l2": BudgetKindInfo(
        "pointproof.threats.norm_balls:PointL2Ball",
        "no point moves farther than {}",
        contains=("cloud-l2",),
    ),
    "linf": BudgetKindInfo(
        "pointproof.threats.norm_balls:LinfBall",
        "no coordinate of any point changes by more than {}",
        contains=("cloud-l2", "point-l2"),
    ),
    "triangle": BudgetKindInfo(
        "pointproof.threats.triangle:TriangleThreat",
        "each point stays in its own triangle, scaled by {}",
        measure="fraction",
        needs_mesh=True,
    ),
    "surface": BudgetKindInfo(
        "pointproof.threats.surface:SurfaceThreat",
        "each point stays on the surface, and moves no farther than {}",
        needs_mesh=True,
        needs_surface=True,
    ),
    "deformation": BudgetKindInfo(
        "pointproof.threats.deformation:DeformationThreat",
        "the surface deforms without folds, and none of it moves farther than {}",
        needs_mesh=True,
        needs_surface=True,
        returns_mesh=True,
    ),
    "vertex": BudgetKindInfo(
        "pointproof.threats.vertex:VertexThreat",
        "no vertex of the mesh moves farther than {}",
        needs_mesh=True,
        needs_surface=True,
        returns_mesh=True,
    ),
    "points": BudgetKindInfo(
        "pointproof.threats.point_removal:PointRemovalThreat",
        "at most {} points are removed, and the rest stay where they are",
        measure="count",
    ),
    "added-points": BudgetKindInfo(
        "pointproof.threats.point_addition:PointAdditionThreat",
        "at most {} points are added within the shape's bounding sphere, and the rest stay where they are",
        measure="count",
        max_size=10_000,
    ),
    "rotation": BudgetKindInfo(
        "pointproof.threats.angular:RotationThreat",
        "the shape is rotated by at most {}° about any axis",
        measure="rotation angle",
        contains=("yaw",),
        max_size=180,
    ),
    "yaw": BudgetKindInfo(
        "pointproof.threats.angular:YawThreat",
        "the shape is rotated by at most {}° about the up axis",
        measure="rotation angle",
        max_size=180,
    ),
    "viewpoint": BudgetKindInfo(
        "pointproof.threats.angular:ViewpointThreat",
        "a sensor sees the shape from any one side, at most {}° above the horizon",
        measure="viewing angle",
        max_size=90,
    ),
}
