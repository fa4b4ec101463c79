"""Models on disk: a directory with a `card.json` and its weights. The zoo is a directory of those."""

import hashlib
import json
import os
from functools import cache
from importlib.resources import files
from pathlib import Path

from pointproof.errors import InputError, PointproofError
from pointproof.specs.cards import TRAINED_DEFAULTS, Card

CARD_FILENAME, WEIGHTS_FILENAME, RECIPE_FILENAME = "card.json", "weights.safetensors", "recipe.toml"


def get_zoo_directory(name: str = "") -> Path:
    return Path(str(files("pointproof.models"))) / name


def read_card(model_directory: Path) -> Card:
    return Card.model_validate(TRAINED_DEFAULTS | json.loads((model_directory / CARD_FILENAME).read_bytes()))


@cache
def list_zoo_cards() -> dict[str, Card]:
    return {
        path.parent.name: read_card(path.parent)
        for path in sorted(get_zoo_directory().glob(f"*/{CARD_FILENAME}"))
    }


def get_zoo_card(name: str) -> Card:
    if name not in list_zoo_cards():
        raise InputError(f"there is no model called {name!r}; the zoo has {', '.join(list_zoo_cards())}")
    return list_zoo_cards()[name]


def resolve_class_names(text: str) -> list[str]:
    """Expand `modelnet40`, names separated by commas, or the path of a file with one name per line."""
    if text == "modelnet40":
        return list(get_zoo_card("pointnet-modelnet40").classes)
    if os.path.isfile(text):  # noqa: PTH113  (unlike `Path.is_file` before 3.14, it accepts any length)
        text = Path(text).read_text("utf-8-sig").strip()
    elif "," not in text:
        raise InputError(
            f"`classes` takes 'modelnet40', names separated by commas, or a file; there is no file {text}"
        )
    return [name.strip() for name in (text.splitlines() if "\n" in text else text.split(",")) if name.strip()]


def get_zoo_recipe(name: str) -> Path:
    return get_zoo_directory(get_zoo_card(name).name) / RECIPE_FILENAME


def resolve_model_directory(model: str) -> Path:
    """The directory of a zoo model, by its name, or of a trained one, by its path."""
    return (
        Path(model)
        if model not in list_zoo_cards() and Path(model).is_dir()
        else get_zoo_directory(get_zoo_card(model).name)
    )


@cache
def compute_zoo_digest(name: str) -> str:
    with (get_zoo_directory(name) / WEIGHTS_FILENAME).open("rb") as weights:
        return hashlib.file_digest(weights, "sha256").hexdigest()


def read_pinned_weights(name: str, digest: str) -> bytes:
    """Return the weights of a zoo model. Raises PointproofError unless their SHA-256 is `digest`."""
    path = get_zoo_directory(name) / WEIGHTS_FILENAME
    # `compute_zoo_digest` is cached, so it misses an upgrade that was installed under a running process.
    if path.exists() and hashlib.sha256(weights := path.read_bytes()).hexdigest() == digest:
        return weights
    raise PointproofError(
        f"This job pins the zoo model {name!r} at weights_sha256 {digest}, which this worker's version of "
        "Pointproof does not ship. Its finished tasks are kept. Submit the job again to use the current "
        "weights, with the API and the workers restarted on the same version."
    )
