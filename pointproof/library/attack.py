"""`pointproof.attack`: maps a batch of clouds to a batch of adversarial clouds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pointproof.errors import InputError
from pointproof.evaluation.executor import execute_task
from pointproof.library.models import BARE_CARD_FIELDS, ModelLike, ModelRegistry, adapt_model
from pointproof.library.result_store import TemporaryResultStore
from pointproof.networks.adapter import UserNetwork
from pointproof.networks.model import Model
from pointproof.networks.probing import wrap_network_errors
from pointproof.planning.costs import MAX_BATCH_SIZE
from pointproof.planning.planner import plan_attack
from pointproof.planning.plans import TaskSpec
from pointproof.planning.preprocessing import resolve_channel_names
from pointproof.report.meshes import convert_to_clouds
from pointproof.runtime import fork_seeded_rng
from pointproof.shapes.deformed import is_deformed, split_deformed
from pointproof.shapes.limits import DEFAULT_LIMITS
from pointproof.shapes.shape import Shape
from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.base import ensure_list, expand_name, parse_spec
from pointproof.specs.cards import MAX_POINTS, MIN_POINTS, Card
from pointproof.specs.jobs import AttackRequest
from pointproof.specs.records import EvaluationInput
from pointproof.specs.results import AttackResult


@dataclass(frozen=True)
class Attacked:
    """The adversarial clouds, and the result for each.

    Attributes:
        points: (B, N, C), in the frame and units of the input. Shorter clouds, as from `drop`, end in NaN.
            For sequences it is (B, T, N, C), and shorter ones end in frames of NaN.
        clean: (B, N, C), row for row. For clouds, and any attack but ε-Mesh, this is the input.
        results: For each cloud, the result that the service would return.
        warnings: The distinct warnings for all clouds.
        meshes: If the attack returns meshes, those. `points` then holds a sample of each, whose rows do not
            correspond to `clean`.
        clean_meshes: The same meshes before they were deformed, vertex for vertex.
    """

    points: Tensor
    clean: Tensor
    results: list[AttackResult]
    warnings: list[str]
    meshes: Sequence[Shape] = ()
    clean_meshes: Sequence[Shape] = ()

    @property
    def success(self) -> Tensor:
        """(B,): True where the clean cloud was classified correctly and the attack succeeded."""
        return torch.tensor([bool(result.success) for result in self.results])

    @property
    def asr(self) -> float | None:
        """Successes ÷ clouds that were classified correctly when clean."""
        successes = [result.success for result in self.results if result.success is not None]
        return sum(successes) / len(successes) if successes else None


def attack(
    model: ModelLike | UserNetwork,
    points: Tensor | np.ndarray | Sequence[Shape],
    labels: Any = None,
    attack: str | dict[str, Any] | AttackSpec = "aof",
    *,
    targets: Any = None,
    transfer_to: Sequence[ModelLike | UserNetwork] = (),
    **options: Any,
) -> Attacked:
    """Attack a batch of clouds.

    Args:
        model: What `load_model` returns or takes by name, or any torch callable, which is probed and then
            receives the points unchanged.
        points: (B, N, C) with x, y, z first; (B, T, N, C) for sequences of T frames; or shapes from
            `pointproof.shapes.read.read_shape`.
        labels: (B,) class indices or names. By default, the model's predictions for the clean clouds.
        attack: A name, a short form such as `pgd:steps=2`, a dict with `name` and parameters, a spec, or a
            function from `as_attack`.
        targets: (B,) target classes, or one for all, or `random`.
        options: `defenses`, `up`, `seed` and `protocol`, as in the API. For a bare callable, `classes`,
            `channels`, `layout`, `normalization`, `output`, `random`, `aggregation` and `frames`, as in a
            card. Any other keyword is a parameter of the attack.
    """
    for keyword in {"label", "target"} & options.keys():
        raise InputError(f"`attack` has no keyword `{keyword}`: use `{keyword}s`, which also takes one class")
    card_fields = {key: options.pop(key) for key in BARE_CARD_FIELDS if key in options}
    if isinstance(points, Sequence) and points and all(isinstance(shape, Shape) for shape in points):
        input_points, shapes = None, list(points)
        source, warnings = adapt_model(model, shapes[0], **card_fields), list[str]()
    else:
        input_points = validate_points(points)
        source = adapt_model(
            model, convert_to_shapes(input_points[:1])[0], input_points.device, **card_fields
        )
        warnings = _list_point_count_warnings(source.card, input_points.shape[-2])
        source = _disable_resampling(source, input_points.flatten(0, -3))
        shapes = convert_to_shapes(input_points, source.card.channels)
        options = {"up": "z"} | options

    models = ModelRegistry()
    parameters = {key: options.pop(key) for key in list(options) if key not in AttackRequest.model_fields}
    is_bare_function = callable(attack) and not isinstance(attack, AttackSpec)  # refused with the fix
    fields = {
        "model": models.add(source),
        "attack": attack if is_bare_function else dict(expand_name(attack)) | parameters,
        "target": None if targets is None else "random",
        "transfer_to": [
            models.add(other, shapes[0], **_inherit_classes(other, source.card))
            for other in ensure_list(transfer_to)
        ],
    }
    plan = plan_attack(parse_spec(AttackRequest, options | fields), shapes[0], models.get_version)
    label_names = _resolve_classes("labels", labels, source.card.classes, len(shapes))
    target_names = _resolve_classes("targets", targets, source.card.classes, len(shapes))
    store = TemporaryResultStore(
        [
            EvaluationInput(shape, index, str(index or ""), label_names[index], target=target_names[index])
            for index, shape in enumerate(shapes)
        ]
    )
    with models.prepare_evaluation():
        outputs = [
            execute_task(plan, TaskSpec(action="attack", positions=positions), store, models.load)
            for positions in batched(range(len(shapes)), MAX_BATCH_SIZE * models.task_scale)
        ]
    samples = [sample for output in outputs for sample in output.evaluated_samples]
    pairs = [split_deformed(s.adversarial) for s in samples if s.adversarial and is_deformed(s.adversarial)]
    return Attacked(
        _stack_clouds([convert_to_clouds(s, plan).adversarial for s in samples], source.card, input_points),
        _stack_clouds([sample.clean for sample in samples], source.card, input_points),
        [cast(AttackResult, result) for output in outputs for result in output.results],
        list(dict.fromkeys([*(warning for output in outputs for warning in output.warnings), *warnings])),
        meshes=[deformed for _, deformed in pairs],
        clean_meshes=[clean for clean, _ in pairs],
    )


def validate_points(values: Any) -> Tensor:
    try:
        points = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"`points` must be an array (B, N, 3) or a list of shapes: {error}") from None
    shape = list(points.shape)
    if len(shape) not in (3, 4) or shape[-1] < 3 or 0 in shape or not MIN_POINTS <= shape[-2] <= MAX_POINTS:
        raise InputError(
            f"`points` must be (B, N, 3) with N from {MIN_POINTS} to {MAX_POINTS:,}, but is {shape}. "
            "This holds for a model that takes (B, 3, N) too. Sequences are (B, T, N, 3)"
        )
    if len(shape) == 4:
        DEFAULT_LIMITS.check(max_frames=shape[1])
    if not points.isfinite().all():
        raise InputError("`points` contains NaN or infinity")
    is_double = points.dtype == torch.float64 and not isinstance(values, list | tuple)
    return points.detach() if is_double else points.detach().float()


def _list_point_count_warnings(card: Card, point_count: int) -> list[str]:
    min_points, max_points = card.point_count_range
    if min_points <= point_count <= max_points:
        return []
    bound = f"at least {min_points:,}" if point_count < min_points else f"at most {max_points:,}"
    return [
        f"{card.name} takes {bound} points, but each cloud has {point_count:,}. An array is not resampled as "
        "a file is, so the predictions may be unreliable"
    ]


def _disable_resampling(model: Model, points: Tensor) -> Model:
    """Return `model` with a card that passes `points` unchanged, so that the result matches row for row."""
    card, point_count = model.card, points.shape[1]
    if points.shape[2] != 3 + len(card.channels):
        raise InputError(
            f"the model takes (B, N, {3 + len(card.channels)}), but `points` is {list(points.shape)}"
        )
    min_points, max_points = card.point_count_range
    if min_points <= point_count <= max_points:
        return model
    with torch.inference_mode(False), torch.no_grad(), wrap_network_errors(card, point_count):
        with fork_seeded_rng(0, model.device):
            model(points[:1].to(model.axes))
        point_range = min(min_points, point_count), max(max_points, point_count)
        card = card.model_copy(update={"point_range": point_range})
        return Model(card, model.network, model.device, model.digest, model.fused_patterns)


def _inherit_classes(model: ModelLike | UserNetwork, card: Card) -> dict[str, Any]:
    """A bare callable in `transfer_to` has no class names, so it takes those of the attacked model."""
    return {} if isinstance(model, ModelLike) else {"classes": card.classes}


def convert_to_shapes(points: Tensor, channels: Sequence[str] = ()) -> list[Shape]:
    if points.dim() == 4:
        sequences = (convert_to_shapes(frames, channels) for frames in points)
        return [frames[0].with_frames(frames) for frames in sequences]
    names = channels or [f"column{index + 1}" for index in range(3, points.shape[2])]
    return [
        Shape(cloud[:, :3], channels=dict(zip(names, cloud[:, 3:].T, strict=True)))
        for cloud in points.cpu().double().numpy()
    ]


def _stack_clouds(clouds: Sequence[Shape | None], card: Card, like: Tensor | None) -> Tensor:
    """Return (B, N, 3 + channels), padded with NaN, in the dtype and on the device of `like`."""
    if any(cloud and cloud.frames for cloud in clouds) or (like is not None and like.dim() == 4):
        sequences = [cloud.frames or (cloud,) for cloud in clouds if cloud]
        frames = _stack_clouds(
            [frame for s in sequences for frame in s], card, None if like is None else like[0]
        )
        return pad_sequence(
            [*frames.split([*map(len, sequences)])], batch_first=True, padding_value=torch.nan
        )
    tables = [
        np.column_stack(
            [cloud.vertices, *(cloud.channels[name] for name in resolve_channel_names(cloud, card))]
        )
        for cloud in clouds
        if cloud
    ]
    padded = pad_sequence([*map(torch.from_numpy, tables)], batch_first=True, padding_value=torch.nan)
    return padded.double() if like is None else padded.to(like)


def _resolve_classes(field: str, values: Any, classes: Sequence[str], cloud_count: int) -> list[str | None]:
    """Return a class name, or None, for each cloud. `values` may be (B,), (B, 1), or one class for all."""
    if values is None or (field == "targets" and isinstance(values, str) and values == "random"):
        return [None] * cloud_count
    values = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    values = [values.item()] * cloud_count if values.ndim == 0 else values.ravel().tolist()
    lookup: dict[Any, str] = dict(enumerate(classes)) | {name: name for name in classes}
    names = [lookup.get(value) if isinstance(value, int | np.integer | str) else None for value in values]
    if len(names) != cloud_count or None in names:
        raise InputError(
            f"`{field}` must give each of the {cloud_count} clouds a class name, "
            f"or a number below {len(classes)}"
        )
    return names
