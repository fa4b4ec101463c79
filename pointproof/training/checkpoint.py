"""Saves the training state after each epoch, and restores it if the recipe and the data are unchanged."""

from dataclasses import astuple, dataclass
from pathlib import Path

import torch
from torch import nn

from pointproof.errors import InputError
from pointproof.specs.recipes import Recipe
from pointproof.training.examples import Examples
from pointproof.training.schedule import build_schedule

_CARD_FIELDS_NOT_TRAINED_ON = {"name", "description", "data", "terms", "point_range", "file_up"}
# Part of the stored fingerprint: changing it would stop existing checkpoints from resuming.
_EPOCH_FORMAT = "Epoch(points={}, share={}, peak={}, number={}, count={})"


@dataclass(frozen=True)
class TrainingCheckpoint:
    path: Path
    recipe: Recipe
    examples: Examples
    inputs_digest: str = ""

    def save(self, network: nn.Module, optimizer: torch.optim.Optimizer, epoch_count: int) -> None:
        state = {
            "identity": self._compute_fingerprint(epoch_count),
            "epochs": epoch_count,
            "network": network.state_dict(),
            "optimizer": optimizer.state_dict(),
        }
        temporary_path = self.path.with_suffix(".part")
        torch.save(state, temporary_path)
        temporary_path.replace(self.path)

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the state if the file exists, and return the number of completed epochs."""
        if not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        if state["identity"] != self._compute_fingerprint(state["epochs"]):
            raise InputError(
                f"{self.path} was saved with another recipe or data set, or from another model: "
                "use another directory"
            )
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        return int(state["epochs"])

    def _compute_fingerprint(self, epoch_count: int) -> str:
        """Describe everything that determines the first `epoch_count` epochs. Later cycles may change."""
        # Stored fingerprints omit `up` when it is "z", its default for a trained model.
        excluded = _CARD_FIELDS_NOT_TRAINED_ON | ({"up"} if self.recipe.card.up == "z" else set())
        settings = self.recipe.model_dump_json(
            exclude={"card": excluded, "stages": True}, exclude_defaults=True
        )
        epochs = [
            _EPOCH_FORMAT.format(*astuple(epoch)) for epoch in build_schedule(self.recipe)[:epoch_count]
        ]
        class_counts = self.examples.labels.bincount().tolist()
        data = f"{list(self.examples.clouds.shape)} {class_counts}{self.inputs_digest}"
        return f"{settings} [{', '.join(epochs)}] {data}"
