"""Defenses and their parameters. Defaults are those behind the AOF paper's tables."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from pointproof.specs.base import Reference, ensure_list
from pointproof.specs.callables import CallableDefense
from pointproof.specs.cards import Kind
from pointproof.specs.defense_base import DefenseSpec
from pointproof.specs.methods import build_discriminated_union, build_registry
from pointproof.specs.voting import VOTING_DEFENSES


class SRS(DefenseSpec):
    """Simple random sampling: drops points at random."""

    name: Literal["srs"] = "srs"
    share: float = Field(500 / 1024, gt=0, lt=1)
    """The fraction of points dropped: by default 500 of 1,024."""

    implementation = "pointproof.defenses.srs:apply_srs"
    random = True


class OutlierRemoval(DefenseSpec):
    k: int = Field(2, ge=1, le=100)
    """Neighbors over which the mean squared distance is taken."""
    alpha: float = Field(1.1, ge=0, le=100)
    """How many standard deviations above the mean that distance may be."""


class SOR(OutlierRemoval):
    """Statistical outlier removal: drops points that are far from their neighbors (Zhou et al., 2019)."""

    name: Literal["sor"] = "sor"

    implementation = "pointproof.defenses.sor:apply_sor"


class LearnedDefense(OutlierRemoval):
    """Removes outliers, then has a trained network make new points from the rest."""

    network: Reference

    network_kind: ClassVar[Kind]
    random = True
    keeps_channels = False

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        return ((self.network, self.network_kind),)


class DUPNet(LearnedDefense):
    """SOR, then four times as many points from a PU-Net (Zhou et al., ICCV 2019)."""

    name: Literal["dup-net"] = "dup-net"
    network: Reference = "pu-net-modelnet10"
    """A trained PU-Net."""

    implementation = "pointproof.defenses.dup_net:apply_dup_net"
    network_kind = "pu-net"
    cost = 10


class ImplicitDefense(LearnedDefense):
    network: Reference = "onet-modelnet40"
    """An ONet, trained on shapes like those defended."""
    threshold: float = Field(0.4, ge=0.01, le=0.99)
    """The probability of being inside at which the surface lies. The paper's is 0.2."""

    network_kind: ClassVar[Kind] = "onet"
    cost = 60


class PointOptimization(ImplicitDefense):
    steps: int = Field(201, ge=1, le=1000)
    """Steps of Adam that move the points."""
    refresh: int = Field(8, ge=1, le=1000)
    """Steps between evaluations of the field and of each point's neighbors. The paper's is 1."""
    repulsion: float = Field(500, ge=0, le=1e6)
    """The weight of the loss that spreads the points evenly."""

    implementation = "pointproof.defenses.if_defense:optimize_points"


class ConvONetOpt(PointOptimization):
    """IF-Defense: moves the points onto the surface that a ConvONet sees (Wu et al., 2020)."""

    name: Literal["convonet-opt"] = "convonet-opt"
    network: Reference = "convonet-modelnet40"
    """A convolutional occupancy network."""

    network_kind = "convonet"
    cost = 30


class ONetOpt(PointOptimization):
    """IF-Defense: moves the points onto the surface that an ONet sees (Wu et al., 2020)."""

    name: Literal["onet-opt"] = "onet-opt"


class ONetRemesh(ImplicitDefense):
    """IF-Defense: draws new points from a mesh of the surface that an ONet sees (Wu et al., 2020)."""

    name: Literal["onet-remesh"] = "onet-remesh"

    implementation = "pointproof.defenses.if_defense:resample_from_mesh"
    cost = 130


class LowPass(DefenseSpec):
    """Keeps the lowest frequencies of the cloud's neighbor graph, as in Table 1 of the AOF paper."""

    name: Literal["low-pass"] = "low-pass"
    m: int = Field(100, ge=2, le=2000)
    """How many frequencies are kept."""

    implementation = "pointproof.defenses.low_pass:apply_low_pass"
    cost = 20


_BUILT_IN: list[type[DefenseSpec]] = [SRS, SOR, DUPNet, ConvONetOpt, ONetOpt, ONetRemesh, LowPass]
DEFENSES = build_registry(_BUILT_IN, "pointproof.defenses")
"""The defenses that map clouds to clouds."""
ALL_DEFENSES = DEFENSES | VOTING_DEFENSES


def _split_chain(value: Any) -> Any:
    """Split the short form `srs+sor:k=5` into its defenses. The plus sign of `1e+3` is no separator."""
    return re.split(r"\+(?=[A-Za-z])", value) if isinstance(value, str) else ensure_list(value)


if TYPE_CHECKING:
    Chain = tuple[DefenseSpec, ...]
else:
    _Defense = build_discriminated_union(
        ALL_DEFENSES.values(), lambda value: CallableDefense.parse(value, ALL_DEFENSES)
    )
    _Defenses = Annotated[tuple[_Defense, ...], Field(min_length=1, max_length=8)]
    Chain = Annotated[_Defenses, BeforeValidator(_split_chain, json_schema_input_type=_Defense | _Defenses)]


def format_chain_name(chain: Chain | None) -> str | None:
    return "+".join(defense.variant for defense in chain) if chain else None


def format_defended_model(model: str, defense: str | None) -> str:
    return f"{model} behind {defense}" if defense else model
