"""`pointproof.harden`: fine-tunes a classifier for robustness, and audits it before and after."""

import hashlib
import re
import statistics
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pointproof.errors import InputError
from pointproof.evaluation.generation import ProgressCallback
from pointproof.library.audit import Report, audit
from pointproof.library.datasets import DatasetLike, get_dataset_name
from pointproof.library.models import BARE_CARD_FIELDS, ModelLike, adapt_model, resolve_model_source
from pointproof.library.splits import Splits, StoredShapes, split_dataset
from pointproof.networks.adapter import NetworkAdapter
from pointproof.networks.model import Model
from pointproof.networks.packaging import package_model
from pointproof.networks.tracking import TrackedFusion
from pointproof.planning.selection import match_classes
from pointproof.runtime import fork_seeded_rng
from pointproof.specs.audits import AuditResult
from pointproof.specs.base import REFERENCE, parse_spec
from pointproof.specs.cards import Card
from pointproof.specs.hardening import (
    HardeningResult,
    HardeningScores,
    RecipeLike,
    build_recipe,
    resolve_recipe_fields,
)
from pointproof.specs.jobs import AuditOptions
from pointproof.specs.recipes import Recipe
from pointproof.training.checkpoint import TrainingCheckpoint
from pointproof.training.data import sample_entries
from pointproof.training.examples import Examples
from pointproof.training.linear_probe import replace_output_layer
from pointproof.training.loop import fit_network
from pointproof.training.objectives import ClassificationObjective
from pointproof.training.run import describe_recipe
from pointproof.training.trainer import FineTuner
from pointproof.training.tunable import BuiltInModel, ModuleModel, TunableModel, load_tunable_model

STATE_FILENAME = "hardening-state.pt"
_DEFAULT_GATE = "linf:0.01"
_SAMPLE_SHAPE_COUNT, _MAX_POINT_COUNT = 32, 4096
_TRAINING_PROGRESS = 0.8


@dataclass(frozen=True)
class Hardened:
    """A finished hardening.

    Attributes:
        model: The hardened model, for `attack` and `audit`.
        module: A copy of your torch module with the new weights, if the model was one.
        weights_path: The new weights in the form that the model came in, if there is an `output_directory`.
        result: Clean accuracy, mCE and robust accuracy, before and after.
        report: The audit of both models that `result` summarizes.
    """

    model: Model
    module: nn.Module | None
    weights_path: Path | None
    result: HardeningResult
    report: Report


def harden(
    model: ModelLike | nn.Module,
    dataset: DatasetLike,
    *,
    recipe: RecipeLike = "mixing",
    output_directory: str | Path | None = None,
    test: DatasetLike | None = None,
    card: Mapping[str, Any] | None = None,
    name: str | None = None,
    new_classes: bool = False,
    up: str | None = None,
    gate: Any = None,
    limit: int = 200,
    check_accuracy: bool = True,
    on_progress: ProgressCallback = lambda fraction: None,
    log: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> Hardened:
    """Fine-tune a copy of a classifier, and audit the original and the copy on held-out shapes.

    Args:
        model: A zoo model's name; the path of a checkpoint, an ONNX file or a model directory; or a torch
            module, bare or from `load_model`.
        dataset: As for `audit`. Its `test` and `val` splits are never trained on.
        recipe: A name in HARDENING_RECIPES, or a recipe's fields as a mapping or a file.
        output_directory: Receives the weights and the report. Calling again with it resumes.
        test: The shapes of the report. By default the test split, or else the validation set.
        card: Fields of the model's card, as for `load_model`.
        name: The hardened model's name. By default the model's, with `-hardened`.
        new_classes: Replace a built-in network's output layer by one for the data set's classes.
        up: The axes of the data set's files.
        gate: The budget of the report's `auto`. By default the adversary's, or `linf:0.01`.
        limit: How many shapes the report samples.
        check_accuracy: Stop before training if other axes classify the validation set far better.
        options: `epochs` and any field of a recipe, and the card fields that `audit` takes.
    """
    card_fields = {**(card or {}), **{key: options.pop(key) for key in BARE_CARD_FIELDS if key in options}}
    fields = resolve_recipe_fields(recipe, options)
    draft = build_recipe(fields, _DRAFT_CARD, 1)  # Validates the options before the data set is read.
    gate = gate or (draft.adversary.budget if draft.adversary else _DEFAULT_GATE)
    audit_options: dict[str, Any] = {
        "up": up,
        "seed": draft.seed,
        "low_frequencies": (),
        "check_accuracy": False,
    }
    parse_spec(AuditOptions, audit_options | {"gate": gate, "limit": limit})
    _check_output_directory(output_directory)

    directory_context = nullcontext(output_directory) if output_directory else tempfile.TemporaryDirectory()
    with torch.inference_mode(False), torch.enable_grad(), directory_context as directory_name:
        directory = Path(directory_name)
        splits = split_dataset(dataset, test, draft.validation_share, draft.seed, log)
        tunable = _load_tunable_model(model, splits, card_fields)
        before_card = _resolve_classes(tunable, splits, new_classes)
        after_card = parse_spec(Card, dict(before_card) | {"name": _choose_name(before_card, name)})
        training_recipe = build_recipe(fields, _fix_point_count(before_card, splits), len(splits.training))
        training, validation = (
            _sample_examples(part, training_recipe, up, log) for part in (splits.training, splits.validation)
        )
        device = next(tunable.network.parameters()).device
        with fork_seeded_rng(draft.seed, device):
            if new_classes:
                replace_output_layer(tunable.network, before_card, training)
            before = tunable.build_model(before_card)
            if check_accuracy and not new_classes and not (directory / STATE_FILENAME).exists():
                checks: dict[str, Any] = {
                    "attacks": "noise",
                    "limit": _SAMPLE_SHAPE_COUNT,
                    "check_accuracy": True,
                }
                audit(before, splits.validation, **audit_options | checks)

            directory.mkdir(parents=True, exist_ok=True)
            inputs = repr(
                [tunable.compute_digest(), up, [(e.digest, e.label) for e in splits.training.entries]]
            )
            checkpoint = TrainingCheckpoint(
                directory / STATE_FILENAME,
                training_recipe,
                training,
                hashlib.sha256(inputs.encode()).hexdigest(),
            )
            trainer = FineTuner(ClassificationObjective(tunable.network, training_recipe), training)
            fit_network(trainer, validation, checkpoint, lambda x: on_progress(_TRAINING_PROGRESS * x), log)

        history = f"Fine-tuned from {before_card.name} on {get_dataset_name(dataset)}."
        after_card = after_card.model_copy(update={"recipe": f"{history} {describe_recipe(training_recipe)}"})
        weights_path, after = tunable.save(directory, after_card), tunable.build_model(after_card)
        log(f"Auditing both models on {min(limit, len(splits.report)):,} shapes")
        report = audit(
            [before, after],
            splits.report,
            corruptions="modelnet-c",
            gate=gate,
            limit=limit,
            on_progress=lambda x: on_progress(_TRAINING_PROGRESS + (1 - _TRAINING_PROGRESS) * x),
            **audit_options,
        )
        result = _summarize_audit(report.result, splits, training_recipe, new_classes)
        if output_directory:
            (directory / "result.json").write_text(result.model_dump_json(indent=1), "utf-8")
            report.save(directory / "report.html")
    module = tunable.build_module() if isinstance(tunable, ModuleModel) else None
    return Hardened(after, module, weights_path if output_directory else None, result, report)


_DRAFT_CARD = Card.model_validate(
    {"name": "model", "architecture": "pointnet", "classes": ["a", "b"], "normalization": "none"}
)


def _check_output_directory(output_directory: str | Path | None) -> None:
    if not output_directory or not (directory := Path(output_directory)).exists():
        return
    if not directory.is_dir():
        raise InputError(f"the output directory {directory} is a file")
    if not (directory / STATE_FILENAME).exists() and any(p.suffix != ".part" for p in directory.iterdir()):
        raise InputError(f"{directory} is not empty, and holds no hardening to resume: choose another")


def _load_tunable_model(source: Any, splits: Splits, card_fields: dict[str, Any]) -> TunableModel:
    if isinstance(source, str | Path):
        path, fields = resolve_model_source(source, card_fields)
        if path.is_file() and "name" not in card_fields and re.fullmatch(REFERENCE, path.stem):
            fields["name"] = path.stem.partition("@")[0]
        card, weights = package_model(path, fields)
        return load_tunable_model(card, weights, path if path.is_file() else None)
    model = adapt_model(source, splits.training[0].shape, **card_fields)
    adapter = model.network.reference if isinstance(model.network, TrackedFusion) else model.network
    if isinstance(adapter, NetworkAdapter) and not model.digest:
        return ModuleModel(model.card, adapter)
    raise InputError(
        f"{model.card.name} was loaded for inference, without its trainable weights: "
        "pass its name or path, and its card's fields as `card`"
    )


def _resolve_classes(tunable: TunableModel, splits: Splits, new_classes: bool) -> Card:
    """Return the card of the model before hardening. Its accuracy was measured on other data."""
    card, labels = tunable.card, splits.list_labels()
    if card.frames or splits.training[0].shape.frames:  # type: ignore[union-attr]
        raise InputError("hardening trains on single shapes, but the model or the data set has sequences")
    is_replaceable = isinstance(tunable, BuiltInModel)
    if new_classes and not is_replaceable:
        raise InputError(
            "`new_classes` needs a built-in architecture: replace your network's output layer yourself"
        )
    if not new_classes:
        try:
            match_classes(labels, card)
        except InputError as error:
            hint = "Set `new_classes` (--new-classes) to train for the data set's classes"
            raise InputError(
                f"{error}. {hint if is_replaceable else 'Pass `classes` in the order of its outputs'}"
            ) from None
    classes = labels if new_classes else card.classes
    return parse_spec(Card, dict(card) | {"classes": classes, "accuracy": None, "measured": ""})


def _choose_name(card: Card, name: str | None) -> str:
    if name == card.name:
        raise InputError(f"`name` must differ from the model's own, {name!r}")
    return name or f"{card.name[:90]}-hardened"


def _fix_point_count(card: Card, splits: Splits) -> Card:
    """Train at the data's median point count, if the model receives such clouds unchanged."""
    indices = range(0, len(splits.training), max(len(splits.training) // _SAMPLE_SHAPE_COUNT, 1))
    shapes = filter(None, (splits.training[index].shape for index in indices))
    count = statistics.median_low(len(s.vertices) if s.faces is None else card.points for s in shapes)
    min_count, max_count = card.point_count_range
    if not min_count <= count <= max_count:
        return card
    return card.model_copy(update={"points": min(count, max(_MAX_POINT_COUNT, card.points))})


def _sample_examples(
    shapes: StoredShapes, recipe: Recipe, up: str | None, log: Callable[[str], None]
) -> Examples:
    entries = (shapes[index] for index in range(len(shapes)))
    return sample_entries(entries, recipe, recipe.card.points, up, log).select_examples(recipe.card, [None])


def _summarize_audit(
    result: AuditResult, splits: Splits, recipe: Recipe, new_classes: bool
) -> HardeningResult:
    def collect_scores(index: int) -> HardeningScores:
        name = result.clean[index].model
        corruption = next((entry for entry in result.corruptions if entry.model == name), None)
        robust = (e.accuracy for e in result.robust_accuracy if (e.model, e.budget) == (name, result.gate))
        return HardeningScores(
            clean_accuracy=result.clean[index].accuracy,
            mce=corruption.mce if corruption else None,
            mce_interval=corruption.mce_interval if corruption else None,
            robust_accuracy=next(robust, None),
        )

    notes = []
    if splits.report_split == "held-out":
        notes.append(
            "There is no test split. The original model may have been trained on the held-out shapes."
        )
    if new_classes:
        notes.append("`before` is the original network with an output layer fitted to the new classes.")
    if recipe.defense:
        notes.append(
            f"These figures are without `{recipe.defense.name}`: audit with it for the certificates."
        )
    assert result.gate is not None
    return HardeningResult(
        before=collect_scores(0),
        after=collect_scores(1),
        budget=result.gate,
        split=splits.report_split,
        notes=notes + result.warnings,
    )
