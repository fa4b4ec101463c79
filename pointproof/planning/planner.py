"""Building a plan from a request. Every check that needs no forward pass happens here."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.planning.baselines import check_baseline
from pointproof.planning.corruptions import add_corruption_run
from pointproof.planning.costs import ShapeSize
from pointproof.planning.gate import build_gate_runs, infer_gate
from pointproof.planning.pinning import build_pinned_resolver, format_pinned_name, resolve_adaptive_networks
from pointproof.planning.plans import AttackPlan, AuditPlan, ModelVersion, Plan, PredictionPlan, Run
from pointproof.planning.preprocessing import resolve_channel_names, resolve_up, sample_model_input
from pointproof.planning.selection import Selection
from pointproof.planning.sequence_sampling import validate_sequence
from pointproof.planning.validation import ModelResolver, check_class_name, resolve_model_versions
from pointproof.shapes.shape import Shape
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.attacks.any_budget import Auto, Noise
from pointproof.specs.jobs import (
    AttackOptions,
    AttackRequest,
    AuditOptions,
    PredictionRequest,
    ScoringOptions,
    Suite,
)
from pointproof.suites import resolve_suite

__all__ = [
    "ModelResolver",
    "plan_attack",
    "plan_audit",
    "plan_prediction",
    "plan_rescoring",
    "resolve_zoo_model",
]


def resolve_zoo_model(name: str) -> ModelVersion:
    return ModelVersion(card=zoo.get_zoo_card(name), weights_sha256=zoo.compute_zoo_digest(name))


def plan_prediction(request: PredictionRequest, shape: Shape, resolve: ModelResolver) -> PredictionPlan:
    plan = _build_plan(PredictionPlan, request, [Run(source=request.model)], [request.model], resolve)
    return _validate_input(shape, plan)


def plan_attack(request: AttackRequest, shape: Shape, resolve: ModelResolver) -> AttackPlan:
    through = request.defenses[0] if request.attack.adaptive else None
    run = Run(source=request.model, attack=request.attack, through=through)
    plan = _build_plan(AttackPlan, request, [run], [request.model, *request.transfer_to], resolve)
    if request.label is not None:
        for model in plan.models:
            check_class_name("label", request.label, plan.model_versions[model].card)
    return _validate_input(shape, plan)


def plan_audit(
    options: AuditOptions,
    sources: Sequence[str],
    selection: Selection,
    resolve: ModelResolver,
    external: bool = False,
    task_scale: int = 1,
) -> AuditPlan:
    """Plan the grid of source models × attacks × evaluated models × defenses."""
    suite = None if external and not options.suite else resolve_suite(options)
    sources = list(dict.fromkeys(sources))
    budgets = [attack.budget for attack in options.attacks]
    gate = options.gate or (suite.gate if suite else infer_gate(budgets, options.asks_for_verdict))
    runs = [Run(source=source) for source in sources]
    runs += [run for source in sources for run in _build_attack_runs(source, options, suite, gate)]
    if external:
        names: list[str | None] = [*selection.external_sets] or [None]
        runs += [Run(source=sources[0], external=True, external_name=name) for name in names]
    if gate and options.requires_auto:
        runs += [run for run in build_gate_runs(gate, sources, options.defenses) if run not in runs]
    plan = _build_plan(AuditPlan, options, runs, [*sources, *options.transfer_to], resolve)
    adversarial_digests = repr([entry.adversarial_digest for entry in selection.stored_entries]).encode()
    fields = {
        "dataset": selection.dataset,
        "split": selection.split,
        "input_sha256": selection.input_sha256,
        "shapes": len(selection.entries),
        "shapes_sha256": selection.sha256,
        "adversarial_sha256": hashlib.sha256(adversarial_digests).hexdigest() if external else "",
        "unreadable": selection.unreadable,
        "suite": suite and f"{suite.name}@{suite.version}",
        "gate": gate,
    }
    plan = plan.with_input_sizes(entry.size for entry in selection.entries)
    return _apply_audit_options(plan.model_copy(update=fields), options, task_scale)


def plan_rescoring(
    options: AuditOptions,
    models: Sequence[str],
    source_plan: AuditPlan,
    resolve: ModelResolver,
    task_scale: int = 1,
) -> AuditPlan:
    """Plan to score the clouds of `source_plan`: by default with the same models, at the same versions."""
    named_models = [*models, *options.transfer_to]
    scoring_plan = _build_plan(
        AuditPlan,
        options,
        [],
        named_models or source_plan.models,
        resolve if named_models else build_pinned_resolver(source_plan, resolve),
    )
    source_versions = {run.source: source_plan.model_versions[run.source] for run in source_plan.runs}
    # A source whose name now resolves to another version is renamed, so that it is not taken for attacked.
    renamed = {
        name: format_pinned_name(version)
        for name, version in source_versions.items()
        if scoring_plan.model_versions.get(name, version) != version
    }
    auxiliary_versions = {
        name: version
        for name, version in source_plan.model_versions.items()
        if version.card.kind != "classifier"
    }
    model_versions = {renamed.get(name, name): version for name, version in source_versions.items()}
    adaptive_networks = resolve_adaptive_networks(source_plan, resolve)
    model_versions = auxiliary_versions | adaptive_networks | model_versions | scoring_plan.model_versions
    runs = [
        run.model_copy(
            update={"source": renamed.get(run.source, run.source), "always_computed": run.corrupted}
        )
        for run in source_plan.runs
    ]
    # The attacks are the earlier audit's, so a baseline judges them even if `options` name only corruptions.
    gate = options.gate or _inherit_gate(source_plan, options.asks_for_verdict or bool(options.baseline))
    if gate and (options.requires_auto or options.baseline):
        attacked = {*models, *(run.source for run in runs)}
        gated = [model for model in scoring_plan.models if model in attacked] or scoring_plan.models
        # Clouds that were made through another version of a defense's network are not adaptive to this one.
        is_reusable = all(model_versions[name] == version for name, version in auxiliary_versions.items())
        required = [
            *(Run(source=model) for model in gated),
            *build_gate_runs(gate, gated, scoring_plan.defenses),
        ]
        runs += [
            run.model_copy(update={"always_computed": True})
            for run in required
            if run not in runs or (run.through and not is_reusable)
        ]
    fields = {
        "model_versions": model_versions,
        "runs": tuple(runs),
        "models": scoring_plan.models,
        "defenses": scoring_plan.defenses,
        "rescoring": True,
        "gate": gate,
    }
    fields |= {name: getattr(options, name) for name in {"seed", "protocol"} & options.model_fields_set}
    return _apply_audit_options(source_plan.model_copy(update=fields), options, task_scale)


def _inherit_gate(source_plan: AuditPlan, is_required: bool) -> BudgetSpec | None:
    """Return the gate that a suite or `auto` set in `source_plan`, or else infer one from its runs."""
    if source_plan.suite or any(run.is_auto and run.budget == source_plan.gate for run in source_plan.runs):
        return source_plan.gate
    return infer_gate((run.budget for run in source_plan.runs if run.budget), is_required)


def _build_attack_runs(
    source: str, options: AuditOptions, suite: Suite | None, gate: BudgetSpec | None
) -> list[Run]:
    attacks = list(suite.attacks if suite else options.attacks)
    if suite:
        budgets = dict.fromkeys(attack.budget for attack in attacks)
        attacks += [Noise(bound=budget.kind, epsilon=budget.size, units=budget.units) for budget in budgets]
    runs: dict[tuple[str, object], Run] = {}
    for attack in attacks:
        is_gate_attack = isinstance(attack, Auto) and attack.budget == gate
        round_index = 0
        if suite and suite.survivors_only and attack.passes and not is_gate_attack:
            previous_runs = (run for run in runs.values() if run.budget and attack.budget.allows(run.budget))
            round_index = max((run.round + 1 for run in previous_runs), default=0)
        # A suite's attack runs through a costly defense only if it sets `adaptive`.
        adaptive_chains = [
            chain
            for chain in (options.defenses if attack.passes else ())
            if attack.adaptive or (suite and suite.adaptive and all(defense.cheap for defense in chain))
        ]
        for chain in [None, *adaptive_chains]:
            variant = attack.model_copy(update={"adaptive": chain is not None})
            run = Run(source=source, attack=variant, through=chain, round=round_index)
            runs.setdefault((attack.variant, chain), run)
    return list(runs.values())


def _apply_audit_options(plan: AuditPlan, options: AuditOptions, task_scale: int) -> AuditPlan:
    names = "low_frequencies", "check_accuracy", "batch_size", "min_robust_accuracy", "baseline"
    plan = add_corruption_run(plan, options).model_copy(
        update={name: getattr(options, name) for name in names} | {"task_scale": task_scale}
    )
    if plan.baseline:
        check_baseline(plan)
    return plan


def _build_plan[P: Plan](
    plan_type: type[P],
    request: ScoringOptions,
    runs: Sequence[Run],
    models: Iterable[str],
    resolve: ModelResolver,
) -> P:
    models = tuple(dict.fromkeys(models))
    model_versions = resolve_model_versions(models, runs, request.defenses, resolve)
    target_options: dict[str, Any] = {}
    if isinstance(request, AttackOptions):
        target_options = {"target": request.target, "protocol": request.protocol}
        if request.target not in (None, "random"):
            for run in runs:
                check_class_name("target", str(request.target), model_versions[run.source].card)
    return plan_type(
        model_versions=model_versions,
        runs=tuple(runs),
        models=models,
        defenses=tuple(dict.fromkeys(request.defenses)),
        up=request.up,
        seed=request.seed,
        **target_options,
    )


def _validate_input[P: Plan](shape: Shape, plan: P) -> P:
    """Resolve the axes of a single-shape job, and check that its models and attack accept the shape."""
    run = plan.runs[0]
    card = plan.model_versions[run.source].card
    cloud, _ = sample_model_input(shape, card, plan.seed)
    for model in plan.models:
        resolve_channel_names(cloud, plan.model_versions[model].card)
    if run.attack and (message := run.attack.explain_too_few_points(len(cloud.vertices))):
        raise InputError(message)
    if shape.frames:
        validate_sequence(shape, len(cloud.vertices), run, plan)
    plan = plan.with_input_sizes([ShapeSize.measure(shape)])
    return plan.model_copy(update={"up": resolve_up(plan.up, shape, card), "is_up_inferred": plan.up is None})
