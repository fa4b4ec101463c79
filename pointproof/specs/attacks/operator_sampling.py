"""The transfer attack that samples noise and operators."""

from typing import Literal

from pydantic import Field

from pointproof.specs.attack_base import AttackSpec, Epsilon
from pointproof.specs.attacks.parameters import Steps


class OPS(AttackSpec):
    """Averages the gradient over noise and small transformations, which transfers (the-full/OPS)."""

    name: Literal["ops"] = "ops"
    epsilon: Epsilon = 0.18
    steps: Steps = 10
    noise_samples: int = Field(5, ge=0, le=100)
    """Noisy copies of the cloud in each step."""
    operator_samples: int = Field(5, ge=1, le=100)
    """Random transformations of each noisy copy."""
    beta: float = Field(0.25, ge=0, le=10)
    """The amplitude of the noise, as a fraction of `epsilon`."""

    implementation = "pointproof.attacks.operator_sampling:run_ops"

    @property
    def passes(self) -> int:
        return self.steps * (1 + self.noise_samples * self.operator_samples)
