"""Runs stages of attacks, each on the clouds that the earlier ones left classified correctly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_batch, select_batch
from pointproof.attacks.losses import rank_wrong_classes
from pointproof.attacks.momentum import MomentumDescent
from pointproof.attacks.problem import STOCHASTIC_MARGIN_FACTOR, Problem
from pointproof.ops import use_reduced_precision
from pointproof.threats.base import Perturbation

_Start = Literal["clean", "random", "best"]

_VERIFICATION_ROUNDS = 4


@dataclass(frozen=True)
class Incumbent:
    """Each cloud's best result so far.

    Attributes:
        lead: (B,), the margin that `perturbation` leaves, in float32. `clean_lead` is the initial one.
        last_gain: (B,), by how much the latest stage lowered `lead`.
        wrong_classes: (B, C − 1), by their logits on the clean cloud.
        probe_leads: (B, C − 1), the margin that a short run toward each of them left, or infinity.
    """

    perturbation: Perturbation
    lead: Tensor
    is_broken: Tensor
    clean_lead: Tensor
    last_gain: Tensor
    wrong_classes: Tensor
    probe_leads: Tensor

    def get_aim(self, rank: int | None) -> Tensor | None:
        """(B,): the wrong class of this rank, or None for all wrong classes together.

        Classes that were probed come first, by the margin that they left.
        """
        if rank is None:
            return None
        return self.wrong_classes.gather(1, self.probe_leads.argsort(stable=True))[:, rank]


@dataclass(frozen=True)
class Stage:
    """One attack of the cascade.

    Attributes:
        condition: Gives (B,): which of the unbroken clouds it is worth running on. None is for all.
        probed_rank: The column of `Incumbent.probe_leads` that records its result.
    """

    run: Callable[[Problem, Incumbent], Perturbation]
    condition: Callable[[Incumbent], Tensor] | None = None
    probed_rank: int | None = None


def run_cascade(
    problem: Problem, stages: Sequence[Stage], margin_factor: float = STOCHASTIC_MARGIN_FACTOR
) -> Perturbation:
    """`margin_factor` widens the margin that a success on a random model needs."""
    problem = problem.calibrate_logits().widen_stochastic_margin(margin_factor)
    incumbent = _create_incumbent(problem)
    for stage_index, stage in enumerate(stages):
        is_selected = ~incumbent.is_broken & (stage.condition(incumbent) if stage.condition else True)
        if not len(indices := is_selected.nonzero()[:, 0]):
            continue
        selected = select_batch(incumbent, indices)
        progress_range = stage_index / len(stages), (stage_index + 1) / len(stages)
        with problem.select(indices) as subproblem:
            candidate = stage.run(subproblem.with_progress_range(*progress_range), selected)
            lead, is_broken = _verify(subproblem, candidate)
        selected.last_gain.copy_(selected.lead - lead)
        if stage.probed_rank is not None:
            selected.probe_leads[:, stage.probed_rank] = lead
        improved = (is_broken | (lead < selected.lead)).nonzero()[:, 0]
        assign_batch(
            (selected.perturbation, selected.lead, selected.is_broken),
            improved,
            select_batch((candidate, lead, is_broken), improved),
        )
        assign_batch(incumbent, indices, selected)
    return incumbent.perturbation


@torch.no_grad()
def _create_incumbent(problem: Problem) -> Incumbent:
    identity = problem.threat.make_identity()
    lead, is_broken = _verify(problem, identity)
    wrong_classes = rank_wrong_classes(problem.classify(problem.clean), problem.labels)
    if not problem.is_stochastic:
        is_broken |= lead < 0
    probe_leads = lead.new_full(wrong_classes.shape, torch.inf)
    return Incumbent(
        identity, lead, is_broken, lead.clone(), torch.zeros_like(lead), wrong_classes, probe_leads
    )


@torch.no_grad()
def _verify(problem: Problem, perturbation: Perturbation) -> tuple[Tensor, Tensor]:
    """The mean lead (B,) in float32, and where every fresh EOT sample of it is a success (B,)."""
    round_count = _VERIFICATION_ROUNDS if problem.is_stochastic else 1
    with use_reduced_precision(False):
        leads = torch.cat([_sample_leads(problem, perturbation) for _ in range(round_count)])
    # Half the margin, so that the rounding of a reduced-precision search does not void its success.
    return leads.mean(0).nan_to_num(torch.inf), (leads < -problem.min_margin / 2).all(0)


def _sample_leads(problem: Problem, perturbation: Perturbation) -> Tensor:
    """(draws, B)."""
    clouds = problem.clean + perturbation.delta
    if perturbation.keep_mask is None:
        return problem.lead(problem.sample_logits(clouds))
    leads, point_counts = clouds.new_empty(problem.draws, len(clouds)), perturbation.keep_mask.sum(1)
    for point_count in point_counts.unique():
        indices = (point_counts == point_count).nonzero()[:, 0]
        keep_mask = perturbation.keep_mask[indices]
        points = clouds[indices][keep_mask].unflatten(0, (len(indices), -1))
        point_indices = keep_mask.nonzero()[:, 1].view(len(indices), -1)
        with problem.select(indices) as subproblem:
            leads[:, indices] = subproblem.lead(subproblem.sample_logits(points, point_indices))
    return leads


def _descend(
    descent: MomentumDescent, start: _Start, rank: int | None, problem: Problem, incumbent: Incumbent
) -> Perturbation:
    delta = incumbent.perturbation.delta
    if start == "random":
        delta = problem.displacement_threat.sample_interior(problem.sample_noise())
    elif start == "clean":
        delta = torch.zeros_like(delta)
    return descent.run(problem, delta, incumbent.get_aim(rank))


def _probe(descent: MomentumDescent, rank: int, problem: Problem, incumbent: Incumbent) -> Perturbation:
    return descent.run(problem, torch.zeros_like(problem.clean), incumbent.wrong_classes[:, rank])


def is_close(ratio: float, incumbent: Incumbent, rank: int = 0) -> Tensor:
    """Whether the remaining margin is below `ratio` times the margin removed so far, and the class exists."""
    is_within_ratio = incumbent.lead < ratio * (incumbent.clean_lead - incumbent.lead)
    return is_within_ratio & (rank < incumbent.wrong_classes.shape[1])


def build_descent_stage(
    descent: MomentumDescent, start: _Start, max_ratio: float | None = None, rank: int | None = None
) -> Stage:
    condition = None if max_ratio is None else partial(is_close, max_ratio, rank=rank or 0)
    return Stage(partial(_descend, descent, start, rank), condition)


def build_probe_stages(descent: MomentumDescent, max_ratios: Sequence[float]) -> list[Stage]:
    """A run toward each of the likeliest wrong classes. Later stages aim by the margins that they leave."""
    return [
        Stage(partial(_probe, descent, rank), partial(is_close, max_ratio, rank=rank), rank)
        for rank, max_ratio in enumerate(max_ratios)
    ]
