"""`pointproof.certify`: certified predictions for a batch of clouds."""

import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from torch import Tensor

from pointproof.errors import InputError
from pointproof.evaluation.executor import execute_task
from pointproof.library.attack import convert_to_shapes, validate_points
from pointproof.library.models import BARE_CARD_FIELDS, ModelLike, ModelRegistry, adapt_model
from pointproof.library.result_store import TemporaryResultStore
from pointproof.networks.adapter import UserNetwork
from pointproof.planning.planner import plan_prediction
from pointproof.planning.plans import TaskSpec
from pointproof.shapes.shape import Shape
from pointproof.specs.base import parse_spec
from pointproof.specs.jobs import PredictionRequest
from pointproof.specs.records import EvaluationInput
from pointproof.specs.results import PredictionResult, Result
from pointproof.specs.voting import VotingDefense, parse_voting_defense


def certify(
    model: ModelLike | UserNetwork,
    points: Tensor | np.ndarray | Sequence[Shape],
    method: str | dict[str, Any] | VotingDefense = "smooth-l2",
    *,
    up: str | None = None,
    seed: int = 0,
    **card: Any,
) -> list[PredictionResult]:
    """Return each cloud's prediction by a vote of `model`, with its `certificate`.

    Args:
        model: What `load_model` returns or takes by name, or any torch callable.
        points: (B, N, C) with x, y, z first; or shapes from `pointproof.shapes.read.read_shape`.
        method: `smooth-l2`, `smooth-rotation` or `partition`, with any parameters: `partition:groups=64`.
        card: For a bare callable, `classes`, `channels`, `layout`, `normalization`, `output` and `random`.
    """
    if unknown := sorted(card.keys() - set(BARE_CARD_FIELDS)):
        raise InputError(f"`certify` has no keyword `{unknown[0]}`: a method's parameters go in `method`")
    defense = parse_voting_defense(method)
    if isinstance(points, Sequence) and points and all(isinstance(shape, Shape) for shape in points):
        shapes = list(points)
        source = adapt_model(model, shapes[0], **card)
    else:
        array = validate_points(points)
        source = adapt_model(model, convert_to_shapes(array[:1])[0], array.device, **card)
        shapes, up = convert_to_shapes(array), up or "z"
    models = ModelRegistry()
    fields = {"model": models.add(source), "defenses": [defense], "up": up, "seed": seed}
    request, results = parse_spec(PredictionRequest, fields), list[Result]()
    with models.prepare_evaluation():
        for shape in shapes:  # each has its own plan, since files may differ in their axes
            plan = plan_prediction(request, shape, models.get_version)
            store = TemporaryResultStore([EvaluationInput(shape)])
            output = execute_task(plan, TaskSpec(action="predict"), store, models.load)
            results += output.results
            for message in output.warnings:
                warnings.warn(message, stacklevel=2)
    return cast(list[PredictionResult], results)
