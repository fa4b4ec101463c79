"""One model's errors under corruptions, without the rest of an audit."""

from typing import Any

from pointproof.library.audit import audit
from pointproof.library.datasets import DatasetLike
from pointproof.library.models import ModelLike
from pointproof.networks.adapter import UserNetwork
from pointproof.specs.corruption_results import CorruptionResult


def measure_corruptions(
    model: ModelLike | UserNetwork, dataset: DatasetLike, corruptions: Any = "modelnet-c", **options: Any
) -> CorruptionResult:
    """Return the model's entry of `result.corruptions`, with its `mce`. It takes `audit`'s arguments."""
    defaults: dict[str, Any] = {"low_frequencies": (), "check_accuracy": False}
    return audit(model, dataset, corruptions=corruptions, **defaults | options).result.corruptions[0]
