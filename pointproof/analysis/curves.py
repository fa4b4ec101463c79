"""Accuracy against ε: upper bounds from each shape's smallest success, lower bounds from certificates."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pointproof.analysis.criterion import is_correct
from pointproof.analysis.statistics import compute_wilson_interval
from pointproof.planning.plans import AuditPlan
from pointproof.shapes.shape import Floats
from pointproof.specs.attack_base import Units
from pointproof.specs.budget_kinds import BUDGET_KINDS
from pointproof.specs.curves import AccuracyCurve, CurvePoint
from pointproof.specs.defenses import Chain, format_chain_name
from pointproof.specs.results import Evaluation, Sample
from pointproof.specs.voting import SmoothL2, get_voting_defense

_MAX_CURVE_POINTS = 101
_MESH_KINDS = {kind for kind, info in BUDGET_KINDS.items() if info.needs_mesh}


class _CurveKey(NamedTuple):
    model: str
    defense: str | None
    kind: str
    units: Units


@dataclass
class _ShapeMeasurements:
    """Arrays by position. NaN is a shape that has not been scored.

    Attributes:
        radii: The certified radius, or 0 without a certificate; −inf for a wrong clean prediction.
        smallest: The size of the smallest perturbation that changed the label; inf if none did.
        attacks: The smallest perturbation that each attack made, successful or not.
    """

    radii: Floats
    smallest: Floats
    attacks: dict[str, float]
    is_certified: bool = False
    abstained_count: int = 0


class CurveAccumulator:
    """Keeps a curve for each `min-norm` run, and for each model with each voting defense."""

    def __init__(self, plan: AuditPlan) -> None:
        self._plan = plan
        self._measurements = {
            key: _ShapeMeasurements(np.full(plan.shapes, np.nan), np.full(plan.shapes, np.nan), {})
            for key in _list_curve_keys(plan)
        }

    def add(self, sample: Sample) -> None:
        plan = self._plan
        for key, measurements in self._measurements.items():
            # Each source has its own sample of a mesh, and both bounds must be about the same cloud.
            is_source = any(run.source == key.model for run in plan.runs)
            if sample.source != (key.model if is_source else plan.runs[0].source):
                continue
            if sample.input and sample.input.reconstructed and key.kind not in _MESH_KINDS:
                continue
            for evaluation in sample.evaluations:
                if (evaluation.model, evaluation.defense) == key[:2]:
                    add = self._add_clean if plan.runs[sample.run].is_clean else self._add_adversarial
                    add(key, measurements, sample, evaluation)

    def _add_clean(
        self, key: _CurveKey, measurements: _ShapeMeasurements, sample: Sample, evaluation: Evaluation
    ) -> None:
        prediction, radius = evaluation.final_prediction, 0.0
        if certificate := prediction.certificate:
            measurements.abstained_count += certificate.abstained
            if certificate.kind == key.kind:
                measurements.is_certified = True
                radius = (certificate.input_radius if key.units == "input" else certificate.radius) or 0
        measurements.radii[sample.position] = radius if is_correct(prediction, sample) else -np.inf

    def _add_adversarial(
        self, key: _CurveKey, measurements: _ShapeMeasurements, sample: Sample, evaluation: Evaluation
    ) -> None:
        prediction, size = evaluation.adversarial, sample.get_size(key.kind, key.units)
        if prediction is None or size is None:
            return
        budget = self._plan.runs[sample.run].budget
        if budget and (budget.kind, budget.units) == key[2:]:
            size = min(size, budget.size)  # rounding must not move a cloud beyond its budget
        attack = str(sample.attack)
        measurements.attacks[attack] = min(size, measurements.attacks.get(attack, size))
        # A finite number of votes may abstain even inside a certified radius, so that refutes nothing.
        is_abstention = prediction.certificate and prediction.certificate.abstained
        is_fooled = not (is_correct(prediction, sample) or is_abstention)
        smallest = measurements.smallest
        smallest[sample.position] = np.fmin(smallest[sample.position], size if is_fooled else np.inf)

    def build_curves(self) -> list[AccuracyCurve]:
        return [
            curve
            for key, measurements in self._measurements.items()
            for curve in (self._build_upper_curve(key, measurements), _build_lower_curve(key, measurements))
            if curve
        ]

    def _build_upper_curve(self, key: _CurveKey, measurements: _ShapeMeasurements) -> AccuracyCurve | None:
        is_counted = ~np.isnan(measurements.radii)
        if not measurements.is_certified:  # otherwise it shares the lower bound's shapes
            is_counted &= ~np.isnan(measurements.smallest)
        radii = measurements.radii[is_counted]
        smallest = np.nan_to_num(measurements.smallest[is_counted], nan=np.inf, posinf=np.inf)[radii >= 0]
        budget_sizes = [
            run.budget.size
            for run in self._plan.runs
            if run.budget
            and run.budget.units == key.units
            and run.budget.kind in _list_covered_kinds(key.kind)
        ]
        end = max([*budget_sizes, 2 * radii.max(initial=0)])
        attacks = [attack for attack, size in measurements.attacks.items() if size <= end]
        if not (attacks and len(radii)):
            return None
        epsilons = _thin_epsilons(smallest.clip(max=end))
        counts = len(smallest) - np.searchsorted(np.sort(smallest), epsilons, "right")
        return _build_curve(
            key, "upper", measurements, epsilons, counts, len(radii), smallest, sorted(attacks)
        )


def _build_lower_curve(key: _CurveKey, measurements: _ShapeMeasurements) -> AccuracyCurve | None:
    if not measurements.is_certified:
        return None
    radii = np.sort(measurements.radii[measurements.radii >= 0])
    epsilons = _thin_epsilons(radii)
    counts = len(radii) - np.searchsorted(radii, epsilons, "left")
    shape_count = int((~np.isnan(measurements.radii)).sum())
    return _build_curve(key, "lower", measurements, epsilons, counts, shape_count, radii, [])


def _build_curve(
    key: _CurveKey,
    bound: Literal["upper", "lower"],
    measurements: _ShapeMeasurements,
    epsilons: Floats,
    counts: np.ndarray,
    shape_count: int,
    sizes: Floats,
    attacks: list[str],
) -> AccuracyCurve:
    median = float(np.median(sizes)) if len(sizes) else np.inf
    points = [
        CurvePoint(
            epsilon=epsilon,
            count=count,
            accuracy=count / shape_count,
            interval=compute_wilson_interval(count / shape_count, shape_count),
        )
        for epsilon, count in zip(epsilons.tolist(), counts.tolist(), strict=True)
    ]
    return AccuracyCurve(
        **key._asdict(),
        bound=bound,
        shapes=shape_count,
        points=points,
        median=median if np.isfinite(median) else None,
        attacks=attacks,
        abstained=measurements.abstained_count,
    )


def _thin_epsilons(sizes: Floats) -> Floats:
    """Return 0 and the distinct `sizes` in order, or evenly spaced quantiles of them if they are many."""
    epsilons = np.unique(np.append(sizes, 0))
    return np.unique(np.quantile(epsilons, np.linspace(0, 1, _MAX_CURVE_POINTS), method="nearest"))


def _is_certified(chain: Chain | None, kind: str) -> bool:
    """Whether `chain` has a certificate that covers `kind`, and so a curve with both bounds."""
    defense = get_voting_defense(chain)
    return defense is not None and kind in _list_covered_kinds(defense.certificate_kind)


def _list_covered_kinds(kind: str) -> tuple[str, ...]:
    """Return the kinds of budget that `kind` contains at equal size."""
    return (kind, "points", "added-points") if kind == "changed-points" else (kind,)


def _list_curve_keys(plan: AuditPlan) -> list[_CurveKey]:
    keys = [
        _CurveKey(run.source, format_chain_name(run.through), run.budget.kind, run.budget.units)
        for run in plan.runs
        if run.attack and run.budget and run.attack.name == "min-norm"
        if not _is_certified(run.through, run.budget.kind)
    ]
    l2_units = [run.budget.units for run in plan.runs if run.budget and run.budget.kind == "cloud-l2"]
    for defense in filter(None, map(get_voting_defense, plan.defenses)):
        for model in plan.models:
            units: list[Units] = ["unit-sphere"]
            if isinstance(defense, SmoothL2):
                is_normalized = plan.model_versions[model].card.normalization == "unit-sphere"
                units = l2_units or ["unit-sphere" if is_normalized else "input"]
            keys += [_CurveKey(model, defense.variant, defense.certificate_kind, unit) for unit in units]
    return keys
