"""Converts a sequence to a model's input: clouds of one size, whose points follow a shared surface."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

from pointproof.errors import InputError, LimitError
from pointproof.planning.plans import Plan, Run
from pointproof.planning.preprocessing import sample_model_input
from pointproof.shapes.shape import Shape
from pointproof.specs.cards import Card

MAX_SEQUENCE_POINTS = 5_000_000
_SEQUENCE_BUDGET_KINDS = ("cloud-l2", "point-l2", "linf", "triangle", "points")

SampledFrame = tuple[Shape, Shape | None]
"""What `sample_model_input` returns: a cloud, and for a mesh each point's face."""


def select_frames(sequence: Shape, card: Card) -> Sequence[Shape]:
    """All frames or, for a network that takes a fixed number, that many at even intervals."""
    frames = sequence.frames
    indices = np.linspace(0, len(frames) - 1, card.frames or len(frames)).round().astype(int)
    return [frames[index] for index in indices]


def sample_frames(sequence: Shape, card: Card, seed: int) -> tuple[list[SampledFrame], list[str]]:
    """Return the cloud that `card` takes from each frame, and warnings about the sequence.

    If the frames share their topology, each point has the same triangle and barycentric coordinates in all.
    """
    frames, warnings = select_frames(sequence, card), []
    if len(frames) != len(sequence.frames):
        warnings.append(
            f"{card.name} takes {len(frames):,} frames, so the {len(sequence.frames):,} were resampled evenly"
        )
    reference = sequence if sequence.has_shared_topology else None
    sampled: list[SampledFrame] = []
    total_count = 0
    for frame in frames:
        cloud, source_mesh = sample_model_input(frame, card, seed, reference)
        if reference and sampled and (first_mesh := sampled[0][1]):
            # All frames have the same indices, so they are stored once.
            source_mesh = Shape(frame.vertices, first_mesh.faces)
        sampled.append((cloud, source_mesh))
        total_count += len(cloud.vertices)
        _check_point_count(total_count, card)
    point_counts = [len(cloud.vertices) for cloud, _ in sampled]
    point_count = median_low(point_counts)
    if len(set(point_counts)) > 1:
        _check_point_count(point_count * len(frames), card)
        fixed_card = card.model_copy(update={"points": point_count, "point_range": None})
        sampled = [sample_model_input(frame, fixed_card, seed) for frame in frames]
        warnings.append(
            f"the frames have {min(point_counts):,} to {max(point_counts):,} points, "
            f"so each was resampled to their median of {point_count:,}"
        )
    else:
        warnings += dict.fromkeys(warning for cloud, _ in sampled for warning in cloud.warnings)
    return sampled, warnings


def validate_sequence(sequence: Shape, point_count: int, run: Run, plan: Plan) -> None:
    """Raise InputError if `run` cannot take `sequence`, at about `point_count` points a frame."""
    card = plan.model_versions[run.source].card
    _check_point_count(point_count * (card.frames or len(sequence.frames)), card)
    if reason := explain_unsuitable_run(sequence, run, plan):
        raise InputError(reason)


def explain_unsuitable_run(sequence: Shape, run: Run, plan: Plan) -> str | None:
    if plan.protocol == "paper":
        return "No paper defines a protocol for sequences. Remove `protocol`."
    if run.attack is None:
        return None
    if (kind := run.attack.budget.kind) not in _SEQUENCE_BUDGET_KINDS:
        return (
            f"Attack {run.variant!r} has a budget of kind {kind!r}, which does not apply to sequences. "
            f"Use one of {', '.join(_SEQUENCE_BUDGET_KINDS)}, or give a single frame."
        )
    return run.attack.explain_unsuitable_sequence(sequence.has_shared_topology)


def _check_point_count(point_count: int, card: Card) -> None:
    if point_count > MAX_SEQUENCE_POINTS:
        raise LimitError(
            f"{card.name} would take more than {MAX_SEQUENCE_POINTS:,} points from all frames together, "
            "which is the limit. Use fewer frames, or fewer points in each."
        )
