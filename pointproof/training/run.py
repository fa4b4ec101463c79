"""`pointproof train`: trains a recipe on a data set, and writes a model directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pointproof import zoo
from pointproof.networks.loading import make_model
from pointproof.networks.weights import compact_weights
from pointproof.runtime import fork_seeded_rng, get_default_device
from pointproof.specs.base import parse_spec
from pointproof.specs.cards import Card
from pointproof.specs.recipes import Recipe
from pointproof.training.checkpoint import TrainingCheckpoint
from pointproof.training.data import TRAINING_SPLITS, SampledDataset, sample_dataset, sort_labels
from pointproof.training.examples import Examples
from pointproof.training.loop import compute_mean_metric, fit_network, initialize_network
from pointproof.training.objectives import OBJECTIVES
from pointproof.training.trainer import Trainer

CHECKPOINT = "checkpoint.pt"


def train(
    document: dict[str, Any],
    data_path: Path,
    output_directory: Path,
    test_path: Path | None = None,
    up: str | None = None,
    on_step: Callable[[float], None] = lambda progress: None,
    log: Callable[[str], None] = lambda line: None,
) -> Card:
    """Train the recipe in `document`, resuming from the checkpoint in `output_directory` if there is one.

    The test shapes (`test_path`, or else the data's test split) are scored once, with the final weights.
    Unless the recipe's card lists `classes`, they are the data's labels in alphabetical order.
    """

    def parse_recipe(default_classes: list[str]) -> Recipe:
        return parse_spec(
            Recipe, document | {"card": {"classes": default_classes, **document.get("card", {})}}
        )

    def select_examples(dataset: SampledDataset, *splits: str | None) -> Examples:
        return objective.prepare_examples(dataset.select_examples(recipe.card, splits))

    recipe = parse_recipe(["a", "b"])  # placeholders, until the data has been read
    objective = OBJECTIVES[recipe.card.kind]
    point_count = objective.get_sample_size(recipe.card)
    dataset = sample_dataset(data_path, recipe, point_count, up, log)
    recipe = parse_recipe(sort_labels(dataset.labels) if recipe.card.kind == "classifier" else [])

    examples = select_examples(dataset, *TRAINING_SPLITS)
    if "val" in dataset.splits:
        training, validation = examples, select_examples(dataset, "val")
    else:
        training, validation = examples.split_validation(recipe.validation_share, recipe.seed)
    if test_path:
        dataset = sample_dataset(test_path, recipe, point_count, up, log)
    if "test" in dataset.splits:
        test = select_examples(dataset, "test")
    else:
        test = select_examples(dataset, *set(dataset.splits)) if test_path else examples[:0]
    del dataset

    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint = TrainingCheckpoint(output_directory / CHECKPOINT, recipe, examples)
    network = initialize_network(recipe, get_default_device())
    fit_network(Trainer(objective(network, recipe), training), validation, checkpoint, on_step, log)
    return write_model(recipe, network, validation, test, output_directory)


def write_model(
    recipe: Recipe, network: torch.nn.Module, validation: Examples, test: Examples, output_directory: Path
) -> Card:
    weights = compact_weights(network)
    card = recipe.card.model_copy(
        update={"recipe": describe_recipe(recipe), **_evaluate_weights(recipe, weights, validation, test)}
    )
    (output_directory / zoo.WEIGHTS_FILENAME).write_bytes(weights)
    (output_directory / zoo.CARD_FILENAME).write_text(card.model_dump_json(indent=1) + "\n", "utf-8")
    return card


def _evaluate_weights(recipe: Recipe, weights: bytes, validation: Examples, test: Examples) -> dict[str, Any]:
    """Return the card's `accuracy` and `measured` for the stored weights, that is, after rounding."""
    model = make_model(recipe.card, weights)
    assert isinstance(model.network, torch.nn.Module)
    objective = OBJECTIVES[recipe.card.kind](model.network, recipe)
    subsets = {"validation shapes": validation, "test shapes": test}
    with fork_seeded_rng(recipe.seed, model.device):
        if recipe.augmentation.heading and test and recipe.card.kind == "classifier":
            subsets["test shapes at random headings"] = test.rotate_about_z(recipe.card)
        metrics = {
            name: compute_mean_metric(objective, examples, recipe.card.points)
            for name, examples in subsets.items()
            if examples
        }
    summary = "; ".join(f"{value:.4g} on {len(subsets[name]):,} {name}" for name, value in metrics.items())
    accuracy = round(list(metrics.values())[-1], 4) if recipe.card.kind == "classifier" else None
    return {
        "accuracy": accuracy,
        "measured": f"With the stored weights, {objective.metric_name} is {summary}.",
    }


def describe_recipe(recipe: Recipe) -> str:
    stages = ", then ".join(
        f"{stage.epochs * stage.share:g} at {stage.points:,} points"
        + f" (on a new schedule, to {stage.learning_rate})" * bool(stage.learning_rate)
        for stage in recipe.stages
    )
    settings = recipe.model_dump(exclude={"card", "stages"}, exclude_none=True)
    settings["adversary"] = recipe.adversary and recipe.adversary.variant
    settings["defense"] = recipe.defense and recipe.defense.variant
    if recipe.mixing:
        names = ["pointwolf"] * recipe.mixing.pointwolf + [*recipe.mixing.methods]
        settings["mixing"] = f"{' + '.join(names)} (fraction {recipe.mixing.fraction:g})"
    settings = settings.pop("augmentation") | settings
    assignments = ", ".join(f"{key} = {value}" for key, value in settings.items() if value)
    return f"AdamW, keeping the last epoch. Epochs: {stages}. {assignments}."
