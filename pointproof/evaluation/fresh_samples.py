"""Scores a deformed mesh on many samples of its surface, none of which the attack saw."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pointproof.analysis.criterion import decide_success, is_correct, reaches_goal
from pointproof.analysis.statistics import build_rate
from pointproof.errors import InputError
from pointproof.evaluation.inference import Query
from pointproof.planning.preprocessing import UnitSphereTransform, derive_seed, sample_model_input
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape
from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.attacks.mesh import FRESH_SAMPLE_COUNT, MeshDeform
from pointproof.specs.cards import Card
from pointproof.specs.results import Evaluation, Prediction, Rate, Sample


def score_fresh_samples(
    evaluation: Evaluation,
    sample: Sample,
    clean: Shape,
    mesh: Query,
    card: Card,
    attack: AttackSpec | None,
    seed: int,
    predict: Callable[[Sequence[Query]], list[Prediction | InputError]],
) -> Evaluation:
    """Extend `evaluation`, which scored the first sample of `mesh`, so that the majority decides success."""

    def classify(clouds: Sequence[Shape]) -> list[Prediction]:
        predictions = []
        for result in predict([replace(mesh, shape=cloud, is_sampled=True) for cloud in clouds]):
            if isinstance(result, InputError):
                raise result
            predictions.append(result)
        return predictions

    def compute_rate(predictions: Sequence[Prediction]) -> Rate:
        return build_rate(
            sum(reaches_goal(prediction, sample) for prediction in predictions), len(predictions)
        )

    assert evaluation.adversarial is not None
    rng = np.random.default_rng(derive_seed(seed, "resample", sample.name))
    clouds = _sample_clouds(mesh.shape, card, rng)
    predictions = [evaluation.adversarial, *classify(clouds[1:])]
    typical = select_typical_prediction(predictions, sample)
    downloaded = evaluation.downloaded or evaluation.adversarial
    update = {
        "adversarial": typical,
        "downloaded": downloaded if downloaded.label != typical.label else None,
        "success": decide_success(sample, evaluation.clean, typical),
        "resampled": compute_rate(predictions),
    }
    if isinstance(attack, MeshDeform) and (attack.heading or attack.noise):
        transform = UnitSphereTransform.fit(clean.vertices, mesh.up)
        update["augmented"] = compute_rate(classify([_augment(c, attack, transform, rng) for c in clouds]))
    return evaluation.model_copy(update=update)


def select_typical_prediction(predictions: Sequence[Prediction], sample: Sample) -> Prediction:
    """The first that agrees with the majority on the goal and on correctness. A tie is no success."""
    outcomes = [(reaches_goal(p, sample), not is_correct(p, sample)) for p in predictions]
    has_reached_goal, is_wrong = (2 * sum(column) > len(column) for column in zip(*outcomes, strict=True))
    pairs = zip(predictions, outcomes, strict=True)
    return min(pairs, key=lambda pair: (pair[1][0] != has_reached_goal, pair[1][1] != is_wrong))[0]


def _sample_clouds(mesh: Shape, card: Card, rng: np.random.Generator) -> list[Shape]:
    if card.sampling != "surface":
        return [
            sample_model_input(mesh, card, seed)[0] for seed in rng.integers(2**62, size=FRESH_SAMPLE_COUNT)
        ]
    # One call, because computing the faces' areas takes most of its time.
    union = sample_surface(mesh, FRESH_SAMPLE_COUNT * card.points, rng)
    return [
        Shape(union.points[rows], channels={name: values[rows] for name, values in union.channels.items()})
        for rows in np.arange(len(union.points)).reshape(FRESH_SAMPLE_COUNT, -1)
    ]


def _augment(
    cloud: Shape, attack: MeshDeform, transform: UnitSphereTransform, rng: np.random.Generator
) -> Shape:
    """Apply the attack's `heading` and `noise` to a cloud in its file's frame."""
    up_axis = transform.to_z_up(np.eye(3))[:, 2]
    rotation = Rotation.from_rotvec(up_axis * rng.uniform(0, 2 * np.pi) * attack.heading)
    deviation = attack.noise * (1 if attack.units == "input" else transform.radius)
    offsets = rotation.apply(cloud.vertices - transform.center) + rng.normal(
        0, deviation, cloud.vertices.shape
    )
    normals = rotation.apply(np.column_stack([cloud.channels[name] for name in NORMAL_CHANNELS]))
    channels = {**cloud.channels, **dict(zip(NORMAL_CHANNELS, normals.T, strict=True))}
    return Shape(transform.center + offsets, channels=channels)
