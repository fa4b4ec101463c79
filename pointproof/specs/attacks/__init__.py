"""The registry of attacks. A published attack's defaults are its paper's."""

from typing import TYPE_CHECKING

from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.attacks import (
    addition,
    angles,
    any_budget,
    drop,
    geometric,
    gradient,
    margin,
    mesh,
    min_norm,
    operator_sampling,
    queries,
    transfer,
)
from pointproof.specs.callables import CallableAttack
from pointproof.specs.methods import build_discriminated_union, build_registry

_BUILT_IN: list[type[AttackSpec]] = [
    any_budget.Auto,
    margin.AOF,
    gradient.EpsMesh,
    mesh.MeshDeform,
    mesh.MeshAttack,
    gradient.PGD,
    gradient.PGDL2,
    margin.Adv3D,
    margin.KNN,
    margin.AdvPC,
    margin.AdvPCAOF,
    geometric.GeoA3,
    geometric.SIAdv,
    geometric.HiTADV,
    operator_sampling.OPS,
    any_budget.APGD,
    min_norm.MinNorm,
    transfer.TransferAttack,
    drop.Drop,
    addition.AddPoints,
    addition.AddClusters,
    angles.Pose,
    angles.Viewpoint,
    any_budget.RandomSearch,
    queries.SIAdvQuery,
    queries.LabelOnly,
    any_budget.Noise,
]
ATTACKS = build_registry(_BUILT_IN, "pointproof.attacks")

if TYPE_CHECKING:
    Attack = AttackSpec
else:
    Attack = build_discriminated_union(ATTACKS.values(), lambda value: CallableAttack.parse(value, ATTACKS))
