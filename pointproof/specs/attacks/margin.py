"""Attacks that run Adam on the logit margin."""

from typing import ClassVar, Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.parameters import Kappa, LearningRate, Restarts, Steps
from pointproof.specs.base import Reference


class MarginAttack(AttackSpec):
    """Adam on the logit margin, with each point's displacement bounded."""

    epsilon: Epsilon = 0.18
    steps: Steps = 200
    restarts: Restarts = 2
    learning_rate: LearningRate = 0.01
    kappa: Kappa = 30
    keep: Literal["smallest", "strongest", "last"] = "smallest"
    """Which iterate is returned: the successful one nearest the clean cloud, the lowest loss, or the last."""

    view_count: ClassVar[int] = 1

    @property
    def passes(self) -> int:
        return self.steps * self.restarts * self.view_count

    @property
    def early_stopping_overshoot(self) -> float | None:
        """`overshoot` where early stopping applies, else None."""
        return None


class ViewAttack(MarginAttack):
    """Its loss has no distance penalty, so the smallest successful iterate is among the first."""

    overshoot: float | None = Field(0.1, ge=0)
    """Early stopping: a cloud is finished once its L2 norm exceeds that of its smallest successful iterate
    by this fraction, or 10 steps after it. Null takes every step of every restart."""

    @property
    def early_stopping_overshoot(self) -> float | None:
        return self.overshoot if self.keep == "smallest" else None


class SpectralAttack(ViewAttack):
    m: int = Field(100, ge=1, le=2000)
    """How many of the graph's lowest frequencies make up the low band."""
    k: int = Field(30, ge=2, le=256)
    """Neighbors of each point in the graph, itself included."""

    @property
    def min_point_count(self) -> int:
        return max(self.m + 1, self.k)


class AutoencoderAttack(ViewAttack):
    autoencoder: Reference = "autoencoder-modelnet40"
    """An autoencoder of shapes like those attacked."""

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        return ((self.autoencoder, "autoencoder"),)


class AOF(SpectralAttack):
    """Fools the model on the cloud and on its low frequencies alike, which transfers (Liu et al., 2022)."""

    name: Literal["aof"] = "aof"
    gamma: float = Field(0.25, ge=0, le=1)
    """The weight of the loss on the low band."""
    band: Literal["low", "high"] = "low"
    """`high` instead keeps the perturbation out of the low band, so the outline stays as it is."""

    implementation = "pointproof.attacks.aof:run_aof"
    view_count = 2


class AdvPC(AutoencoderAttack):
    """Fools the model on the cloud and on an autoencoder's copy of it (Hamdi et al., ECCV 2020)."""

    name: Literal["advpc"] = "advpc"
    gamma: float = Field(0.25, ge=0, le=1)
    """The weight of the loss on the autoencoder's copy."""

    implementation = "pointproof.attacks.advpc:run_advpc"
    view_count = 2


class AdvPCAOF(SpectralAttack, AutoencoderAttack):
    """AdvPC and AOF at once (Liu et al., 2022, appendix E)."""

    name: Literal["advpc-aof"] = "advpc-aof"
    gamma: float = Field(0.25, ge=0, le=0.5)
    """The weight of the loss on the low band, and of that on the autoencoder's copy."""

    implementation = "pointproof.attacks.advpc_aof:run_advpc_aof"
    view_count = 3


class Adv3D(MarginAttack):
    """Minimizes the L2 norm, with a binary search on its weight (Xiang et al., CVPR 2019)."""

    name: Literal["3d-adv"] = "3d-adv"
    steps: Steps = 500
    restarts: Restarts = 10

    implementation = "pointproof.attacks.adv3d:run_adv3d"


class KNN(MarginAttack):
    """Keeps points near the surface and near each other (Tsai et al., AAAI 2020)."""

    name: Literal["knn"] = "knn"
    steps: Steps = 2500
    restarts: Restarts = 1
    learning_rate: LearningRate = 0.001
    kappa: Kappa = 15
    keep: Literal["smallest", "strongest", "last"] = "last"
    """Which iterate is returned: the successful one nearest the clean cloud, the lowest loss, or the last."""

    implementation = "pointproof.attacks.knn:run_knn"

    @property
    def min_point_count(self) -> int:
        return 6
