"""Voting defenses: classifiers that vote over versions of a cloud, and so can certify their predictions."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from pointproof.errors import InputError
from pointproof.specs.base import Spec, parse_spec
from pointproof.specs.cards import Card
from pointproof.specs.defense_base import DefenseSpec
from pointproof.specs.methods import build_discriminated_union
from pointproof.specs.results import CertificateKind

ABSTAINED = "(abstained)"
"""The label of a prediction for which no class has enough votes."""


class VotingDefense(DefenseSpec):
    """`implementation` takes (spec, clouds (B, N, C), card, radii (B, 1, 1)) and returns (V · B, M, C).

    Those are V random, differentiable versions of each cloud. `radii` are in the files' units.
    """

    certificate_kind: ClassVar[CertificateKind]
    attack_copies: ClassVar[int] = 1
    """How many copies of a cloud each forward pass of an adaptive attack averages."""
    random = True

    @property
    @abstractmethod
    def passes(self) -> float:
        """The approximate cost of one prediction, in forward and backward passes of the model."""

    def check_card(self, card: Card) -> None:
        """Raise InputError if the certificate would not hold for the files of this model."""
        if ABSTAINED in card.classes:
            raise InputError(f"Defense {self.name!r} reserves the label {ABSTAINED!r}: rename that class")


class Smoothing(VotingDefense):
    sigma: float
    samples: int = Field(1000, ge=10, le=100_000)
    """Votes that bound the top class's probability. A tenth as many more select that class."""
    alpha: float = Field(0.001, ge=1e-12, lt=0.5)
    """The probability, for each shape, that its certificate is wrong."""

    attack_copies = 4

    @property
    def selection_samples(self) -> int:
        return max(self.samples // 10, 5)

    @property
    def passes(self) -> float:
        return self.samples + self.selection_samples


class SmoothL2(Smoothing):
    """Randomized smoothing: certifies an L2 radius over the whole cloud (Cohen et al., ICML 2019)."""

    name: Literal["smooth-l2"] = "smooth-l2"
    sigma: float = Field(0.1, ge=1e-4, le=1e6)
    """The noise's standard deviation: as a fraction of the cloud's RMS radius if the model normalizes to the
    unit sphere, and otherwise in the file's units."""

    implementation = "pointproof.defenses.voting:add_gaussian_noise"
    certificate_kind = "cloud-l2"

    def check_card(self, card: Card) -> None:
        super().check_card(card)
        if card.vector_columns[1:]:
            raise InputError(
                f"Defense {self.name!r} certifies positions only, but model {card.name!r} also takes "
                "normals, which change with the positions. Use `partition` or `smooth-rotation`."
            )


class SmoothRotation(Smoothing):
    """Randomized smoothing of the yaw: certifies an angle of rotation about the up axis."""

    name: Literal["smooth-rotation"] = "smooth-rotation"
    sigma: float = Field(30, ge=0.01, le=360)
    """The angle's standard deviation, in degrees."""

    implementation = "pointproof.defenses.voting:rotate_randomly"
    certificate_kind = "yaw"


class Partition(VotingDefense):
    """Partition voting: certifies a number of points added, dropped or moved (Zhang et al., CVPR 2023)."""

    name: Literal["partition"] = "partition"
    groups: int = Field(16, ge=2, le=2048)
    """How many groups the points are hashed into. The radius is at most half of this."""

    implementation = "pointproof.defenses.voting:split_randomly"
    certificate_kind = "changed-points"

    @property
    def passes(self) -> float:
        return self.groups / 2


VOTING_DEFENSES: dict[str, type[VotingDefense]] = {
    "smooth-l2": SmoothL2,
    "smooth-rotation": SmoothRotation,
    "partition": Partition,
}

if TYPE_CHECKING:
    AnyVotingDefense = VotingDefense
else:
    AnyVotingDefense = build_discriminated_union(VOTING_DEFENSES.values())


class _MethodArgument(Spec):
    method: AnyVotingDefense


def parse_voting_defense(method: object) -> VotingDefense:
    """Parse a name, a short form, a dict or a spec, or raise InputError."""
    return parse_spec(_MethodArgument, {"method": method}).method


def get_voting_defense(chain: tuple[DefenseSpec, ...] | None) -> VotingDefense | None:
    """Return the voting defense that `chain` consists of, if it is one."""
    return chain[0] if chain and isinstance(chain[0], VotingDefense) else None
