"""Models for use in this process: from the zoo, from files, or any torch callable."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.networks.adapter import UserNetwork
from pointproof.networks.loading import make_model, wrap_network
from pointproof.networks.model import Model
from pointproof.networks.packaging import PLACEHOLDER_CLASSES, expand_card_fields, package_model
from pointproof.networks.tracking import TrackedFusion
from pointproof.planning.costs import get_task_scale
from pointproof.planning.plans import ModelVersion
from pointproof.runtime import use_eval_mode
from pointproof.shapes.shape import Shape
from pointproof.specs.base import parse_spec
from pointproof.specs.cards import Card

ModelLike = Model | str | Path
BARE_CARD_FIELDS = (
    "classes",
    "channels",
    "layout",
    "normalization",
    "output",
    "random",
    "aggregation",
    "frames",
)
"""The card fields that `attack` and `audit` take as keywords, for a module that has no card."""


def load_model(
    source: str | Path | UserNetwork,
    *,
    fused: bool = True,
    device: str | torch.device | None = None,
    **card: Any,
) -> Model:
    """Load a model that maps clouds (B, N, 3 + channels) to logits (B, classes).

    Args:
        source: A name from the zoo; the path of a checkpoint, an ONNX file or a trained model's directory; or
            any torch callable, which is probed, never modified, and may be trained further.
        fused: False gives the reference model instead of the fused one.
        device: By default the device of a module's weights, the CPU for a function, and otherwise CUDA if
            it is available.
        card: Fields of the card, such as `classes` and `up`. A checkpoint or an ONNX file needs `classes`.
    """
    if not isinstance(source, str | Path):
        return _load_callable(source, card, fused=fused, device=device)
    path, fields = resolve_model_source(source, card)
    return _emit_warnings(make_model(*package_model(path, fields), fused=fused, device=device))


def resolve_model_source(source: str | Path, card: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Return the path of a zoo model or a file, and `card` with a default name if it needs one."""
    if source in zoo.list_zoo_cards() or not (
        isinstance(source, Path) or Path(source).exists() or Path(source).suffix
    ):
        source = zoo.get_zoo_directory(zoo.get_zoo_card(str(source)).name)
    return Path(source), card if Path(source).is_dir() else {"name": "model"} | card


def adapt_model(
    source: ModelLike | UserNetwork,
    example: Shape | None = None,
    device: torch.device | None = None,
    **card: Any,
) -> Model:
    """Return the model for an argument of `attack` or `audit`.

    A bare callable receives clouds exactly as the data holds them: with their axes, units and point counts,
    and with the channels of `example` if it accepts them. Clouds that are sampled from meshes are normalized.

    Args:
        example: One shape of the data.
        device: The device of the data, which is used for a callable that has no weights.
        card: Any of BARE_CARD_FIELDS.
    """
    if isinstance(source, ModelLike):
        if card:
            raise InputError(f"{', '.join(card)}: this model has a card already; pass these to `load_model`")
        if isinstance(source, Model):
            return source
        # A file is loaded again each time, since it may have changed.
        return _load_zoo_model(source) if source in zoo.list_zoo_cards() else load_model(source)
    if isinstance(source, torch.nn.Module) and next(source.parameters(), None) is not None:
        device = None
    if example is None or example.faces is not None:
        return _load_callable(source, card, device=device)
    fields, point_counts = {"normalization": "none"} | card, [len(example.vertices)]
    if example.channels and "channels" not in card:
        with suppress(InputError):
            channels = {"channels": list(example.channels)}
            return _load_callable(source, fields | channels, device=device, point_counts=point_counts)
    return _load_callable(source, fields, device=device, point_counts=point_counts)


def _load_callable(
    network: UserNetwork,
    fields: dict[str, Any],
    *,
    fused: bool = True,
    device: str | torch.device | None = None,
    point_counts: Sequence[int] = (),
) -> Model:
    fields = expand_card_fields(fields)
    if "architecture" in fields:
        raise InputError("`architecture` applies to checkpoints: a module defines its own, so omit it")
    defaults = {"name": "model", "architecture": {"name": "plugin", "entry_point": "callable"}}
    card = parse_spec(Card, defaults | {"classes": PLACEHOLDER_CLASSES} | fields)
    model = wrap_network(
        card,
        network,
        fused=fused,
        device=device,
        infer_classes="classes" not in fields,
        point_counts=point_counts,
    )
    return _emit_warnings(model)


def _emit_warnings(model: Model) -> Model:
    for message in model.warnings:
        warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),), stacklevel=2)
    return model


_load_zoo_model = lru_cache(8)(load_model)


class ModelRegistry:
    """The models of one call, by name."""

    def __init__(self) -> None:
        self._models: dict[str, Model] = {}

    @property
    def _device(self) -> torch.device:
        return next(iter(self._models.values())).device

    @property
    def task_scale(self) -> int:
        return get_task_scale(self._device.type)

    def add(self, source: ModelLike | UserNetwork, example: Shape | None = None, **card: Any) -> str:
        """Register `adapt_model(source, example, **card)`. Returns its card's name, made unique."""
        model = adapt_model(source, example, self._device if self._models else None, **card)
        name, suffix = model.card.name, 1
        while self._models.setdefault(name, model) is not model:
            suffix += 1
            name = f"{model.card.name}-{suffix}"
        return name

    def load(self, name: str) -> Model:
        """Return a model that was added, or else the zoo's model of that name."""
        if name not in self._models:
            self._models[name] = _load_zoo_model(name, device=self._device)
        return self._models[name]

    def get_version(self, name: str) -> ModelVersion:
        model = self.load(name)
        return ModelVersion(card=model.card, weights_sha256=model.digest)

    @contextmanager
    def prepare_evaluation(self) -> Iterator[None]:
        """Enable autograd, whatever the caller's mode, and put each model in eval mode on current weights."""
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
            for model in self._models.values():
                stack.enter_context(use_eval_mode(model))
                if isinstance(model.network, TrackedFusion):
                    stack.enter_context(model.network.freeze_weights())
            yield
