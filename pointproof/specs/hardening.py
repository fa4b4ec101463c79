"""The recipes of `pointproof harden`, and the figures of its before-and-after report."""

import math
import os
from collections.abc import Mapping
from typing import Any

from pointproof.errors import InputError
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.base import parse_spec
from pointproof.specs.cards import Card
from pointproof.specs.files import is_document_path, read_document
from pointproof.specs.recipes import Recipe
from pointproof.specs.results import Interval, Rate, Result

_ADVERSARY = {"name": "pgd", "epsilon": 0.02, "steps": 5}
HARDENING_RECIPES: dict[str, dict[str, Any]] = {
    "mixing": {"mixing": {}},
    "adversarial": {"adversary": _ADVERSARY},
    "both": {"mixing": {}, "adversary": _ADVERSARY, "clean_share": 0.5},
    "smooth-l2": {"defense": "smooth-l2"},
    "partition": {"defense": "partition"},
    "plain": {},
}
_DEFAULT_FIELDS = {
    "learning_rate": 0.003,
    "weight_decay": 0,
    "max_gradient_norm": 1,
    "label_smoothing": 0.1,
    "validation_share": 0.1,
}
_MIN_STEP_COUNT, _MIN_EPOCH_COUNT, _MAX_EPOCH_COUNT = 1000, 5, 100

RecipeLike = str | os.PathLike[str] | Mapping[str, Any]


class HardeningScores(Result):
    """One model's figures on the held-out shapes."""

    clean_accuracy: Rate
    mce: float | None
    mce_interval: Interval | None
    robust_accuracy: Rate | None
    """Under `auto`. Null if it could attack no shape."""


class HardeningResult(Result):
    before: HardeningScores
    after: HardeningScores
    budget: BudgetSpec
    split: str
    """The shapes that were scored: `test`, `val`, or `held-out` for a part of the training shapes."""
    notes: list[str]


def resolve_recipe_fields(recipe: RecipeLike, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a named recipe, a file or a mapping, with `overrides` that are not None."""
    if isinstance(recipe, Mapping):
        fields = dict(recipe)
    elif is_document_path(recipe):
        fields = read_document(os.fspath(recipe))
    elif recipe in HARDENING_RECIPES:
        fields = HARDENING_RECIPES[str(recipe)]
    else:
        raise InputError(
            f"there is no recipe called {recipe!r}: choose from {', '.join(HARDENING_RECIPES)}, "
            "or give a .toml or .json file"
        )
    fields = _DEFAULT_FIELDS | fields | {key: value for key, value in overrides.items() if value is not None}
    if conflicts := sorted(fields.keys() & {"card", "start_from"}):
        raise InputError(f"the model to harden sets {' and '.join(conflicts)}: remove it from the recipe")
    if "epochs" in fields and "stages" in fields:
        raise InputError("give `epochs` or `stages`, not both")
    if fields.get("adversary") and fields.get("mixing") is not None:
        fields.setdefault("clean_share", HARDENING_RECIPES["both"]["clean_share"])
    return fields


def build_recipe(fields: Mapping[str, Any], card: Card, shape_count: int) -> Recipe:
    """Without `epochs` or `stages`, a small data set gets more epochs, for about a thousand steps."""
    fields = dict(fields, card=card)
    epoch_count = fields.pop("epochs", None)
    stage = {"points": card.points, "epochs": 1 if epoch_count is None else epoch_count}
    recipe = parse_spec(Recipe, {"stages": [stage]} | fields)
    if epoch_count is not None or "stages" in fields:
        return recipe
    epoch_count = math.ceil(_MIN_STEP_COUNT / max(shape_count // recipe.batch_size, 1))
    stage["epochs"] = min(max(epoch_count, _MIN_EPOCH_COUNT), _MAX_EPOCH_COUNT)
    return parse_spec(Recipe, {"stages": [stage]} | fields)
