"""Runs an attack on a batch of tensors, and validates its output against the threat model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pointproof.attacks.problem import Classifier, Helpers, Problem
from pointproof.attacks.sequence import SequenceProblem, TemporalSmoother
from pointproof.evaluation.classifier import Batch, BatchClassifier, apply_defenses
from pointproof.evaluation.subsampling import SubsamplingClassifier
from pointproof.evaluation.voting import VotingClassifier
from pointproof.networks.model import Model
from pointproof.ops import use_reduced_precision
from pointproof.planning.preprocessing import derive_seed
from pointproof.runtime import fork_seeded_rng, use_reproducible_cuda
from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.defenses import Chain
from pointproof.specs.voting import get_voting_defense
from pointproof.threats import build_threat_model
from pointproof.threats.base import Perturbation, ThreatModel
from pointproof.threats.mesh import Surfaces


@dataclass(frozen=True)
class AttackOutput:
    """`has_invalid_gradients` (B,) is True where the gradient was zero throughout, or ever not finite."""

    threat: ThreatModel
    perturbation: Perturbation
    has_invalid_gradients: Tensor


@dataclass(frozen=True)
class SequenceOptions:
    """Makes the batch one sequence. `build_classifier` takes the arguments of `BatchClassifier`."""

    build_classifier: Callable[..., Classifier]
    smoother: TemporalSmoother | None


def run_attack(
    attack: AttackSpec,
    model: Model,
    batch: Batch,
    labels: Tensor,
    seeds: Sequence[int],
    helpers: Helpers,
    *,
    targets: Tensor | None = None,
    triangles: Tensor | None = None,
    surfaces: Surfaces | None = None,
    through: Chain | None = None,
    is_strict: bool = True,
    sequence: SequenceOptions | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> AttackOutput:
    """`labels` and `targets` are (B,). `triangles` (B, N, 3, 3) are relative to the points, in float64."""
    threat = build_threat_model(attack.budget, batch.points, batch.radii, triangles, surfaces)
    ensemble = [helpers(name) for name, kind in attack.helpers if kind == "classifier"]
    random_defenses = [defense for defense in through or () if defense.random]
    is_random = is_strict and (model.card.random or bool(random_defenses))
    # Too few points are padded at random when they are scored.
    is_padded = threat.min_point_count < min(model.card.point_count_range[0], batch.points.shape[1])
    # Too many are subsampled at random.
    is_subsampled = 0 < threat.max_added_count > model.card.point_count_range[1] - batch.points.shape[1]
    # A graph would freeze the samples of code that uses a generator on the host, as users' code may.
    may_sample_on_host = any(m.card.random and not m.card.is_built_in for m in (model, *ensemble)) or any(
        not defense.is_built_in for defense in random_defenses
    )

    def build_classifier(member: Model) -> Classifier:
        defend = partial(apply_defenses, through, is_strict, helpers) if through else None
        classifier: Classifier
        if voting := get_voting_defense(through):
            classifier = VotingClassifier(member, batch, voting, threat.deforms_surface)
        else:
            classifier_type = sequence.build_classifier if sequence else BatchClassifier
            classifier = classifier_type(member, batch, is_strict, defend, threat.deforms_surface)
        if member.card.classes == model.card.classes:
            return classifier
        order = torch.tensor([*map(member.card.classes.index, model.card.classes)], device=model.device)
        return lambda *arguments: classifier(*arguments).index_select(1, order)

    problem = Problem.create(
        SubsamplingClassifier(build_classifier(model), model.card)
        if is_subsampled
        else build_classifier(model),
        threat,
        labels,
        helpers,
        seeds,
        is_strict,
        targets=targets,
        ensemble=[*map(build_classifier, ensemble)],
        is_centered=is_strict and model.card.normalization != "none",
        is_stochastic=is_random or is_padded or is_subsampled,
        draws=attack.draws if is_random else 1,
        is_capturable=not may_sample_on_host,
        report_progress=report_progress,
    )
    problem = SequenceProblem.from_problem(problem, sequence.smoother) if sequence else problem
    with (
        use_reproducible_cuda(model.device),
        fork_seeded_rng(derive_seed(*seeds), model.device),
        use_reduced_precision(),
        torch.enable_grad(),
    ):
        output = attack.load()(attack, problem)
    perturbation = output if isinstance(output, Perturbation) else threat.parse_output(output)
    norms = problem.max_gradient_norm
    return AttackOutput(
        threat, threat.validate(perturbation, attack.variant), ~norms.isfinite() | (norms == 0)
    )
