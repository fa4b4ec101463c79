"""Stored plans and baselines that pin zoo models whose weights a later release has replaced.

An uploaded model's versions stay in the database. The zoo holds only the current weights of each model.
"""

from collections.abc import Iterable

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.planning.plans import AuditPlan, ModelVersion, Run
from pointproof.planning.validation import ModelResolver
from pointproof.specs.defenses import format_chain_name

_DIGEST_PREFIX_LENGTH = 8


def format_pinned_name(version: ModelVersion) -> str:
    """Return `name@version`, with a prefix of `weights_sha256` as the version of a zoo model."""
    return f"{version.card.name}@{version.version or version.weights_sha256[:_DIGEST_PREFIX_LENGTH]}"


def build_pinned_resolver(source_plan: AuditPlan, resolve: ModelResolver) -> ModelResolver:
    """Return a resolver that prefers the versions in `source_plan`.

    A defense's replaced network resolves to its current weights. A replaced classifier raises InputError,
    as the request has not asked for another model.
    """

    def resolve_pinned(name: str) -> ModelVersion:
        pinned = source_plan.model_versions.get(name)
        if pinned is None:
            return resolve(name)
        if pinned.version is not None or resolve(name).weights_sha256 == pinned.weights_sha256:
            return pinned
        if pinned.card.kind == "classifier":
            raise InputError(
                f"The audit in `clouds_from` was scored by {format_pinned_name(pinned)}, whose weights "
                "the zoo has since replaced. Set `models` to score its clouds with the current weights."
            )
        return resolve(name)

    return resolve_pinned


def resolve_adaptive_networks(source_plan: AuditPlan, resolve: ModelResolver) -> dict[str, ModelVersion]:
    """Return the networks that score the adaptive runs of `source_plan`, at versions that can be loaded."""
    resolve_pinned = build_pinned_resolver(source_plan, resolve)
    chains = (run.through for run in source_plan.runs if run.through)
    return {name: resolve_pinned(name) for chain in chains for step in chain for name, _ in step.helpers}


def find_replaced_dependencies(
    plan: AuditPlan, model: str, defense: str | None, counted_runs: Iterable[Run]
) -> list[str]:
    """Return the zoo models that attack or defend `model`, and had other weights in the plan's baseline."""
    if plan.baseline is None or plan.baseline.provenance is None:
        return []
    chains = (chain for chain in plan.defenses if format_chain_name(chain) == defense)
    names = {name for chain in chains for step in chain for name, _ in step.helpers}
    for run in counted_runs:
        if run.attack:
            names |= {run.source, *(name for name, _ in run.attack.helpers)}
    return [
        name
        for name, used in plan.baseline.provenance.models.items()
        if name in (names - {model}) & zoo.list_zoo_cards().keys() & plan.model_versions.keys()
        and used.weights_sha256 != plan.model_versions[name].weights_sha256
    ]
