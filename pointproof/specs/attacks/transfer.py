"""The attack that is optimized for transfer."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.parameters import Steps
from pointproof.specs.base import Reference, ensure_list


class TransferAttack(AttackSpec):
    """Optimized for transfer to other models, with both each displacement and the L2 norm bounded."""

    name: Literal["transfer"] = "transfer"
    epsilon: Epsilon = 0.18
    l2: float = Field(1.5, gt=0, le=1e9)
    """The bound on the L2 norm of the whole perturbation, in the same units as `epsilon`."""
    steps: Steps = 100
    share: float = Field(0.6, gt=0, le=1)
    """The fraction of the points that each step samples."""
    jitter: float = Field(0.02, ge=0, le=1)
    """The standard deviation of the noise that each step adds to them."""
    warp: float = Field(0.1, ge=0, le=1)
    """The standard deviation from the identity of the linear map that each step applies to them."""
    outlier_removal: float = Field(0.5, ge=0, le=1)
    """The fraction of steps that sample no outliers, so that the attack transfers through SOR and DUP-Net."""
    cluster_size: float = Field(1, ge=1, le=64)
    """Above 1, points contract into clusters of this mean size, which move as one and are no outliers.
    4 transfers more often through defenses, and less often without one."""
    ensemble: Annotated[tuple[Reference, ...], BeforeValidator(ensure_list)] = Field((), max_length=8)
    """Further models that are attacked together with the source."""

    implementation = "pointproof.attacks.transfer:run_transfer"

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        return tuple((name, "classifier") for name in self.ensemble)

    @property
    def passes(self) -> int:
        return math.ceil(self.steps * self.share * (1 + 4 * len(self.ensemble)))
