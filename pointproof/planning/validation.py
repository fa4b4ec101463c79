"""Resolving the models that a request names, and checking that they suit its attacks and defenses."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence

from pointproof.errors import InputError
from pointproof.planning.plans import ModelVersion, Run
from pointproof.specs.cards import Card
from pointproof.specs.defenses import Chain
from pointproof.specs.methods import Method
from pointproof.specs.voting import VotingDefense

ModelResolver = Callable[[str], ModelVersion]
"""Returns the model that a request names, or raises InputError."""


def resolve_model_versions(
    models: Sequence[str], runs: Sequence[Run], chains: Sequence[Chain], resolve: ModelResolver
) -> dict[str, ModelVersion]:
    """Resolve the classifiers in `models`, and every auxiliary network of the attacks and defenses."""
    methods: list[Method] = [run.attack for run in runs if run.attack]
    methods += [defense for chain in chains for defense in chain]
    expected_kinds = [(model, "classifier") for model in models]
    expected_kinds += [helper for method in methods for helper in method.helpers]
    versions: dict[str, ModelVersion] = {}
    for name, expected_kind in expected_kinds:
        versions[name] = versions.get(name) or resolve(name)
        if (kind := versions[name].card.kind) != expected_kind:
            raise InputError(f"Model {name!r} is of the kind {kind!r}, but is used as {expected_kind!r}")
    _check_channels([versions[model].card for model in models], chains)
    _check_voting([versions[model].card for model in models], chains)
    _check_ensembles(runs, versions)
    return versions


def check_class_name(field: str, name: str, card: Card) -> None:
    if name not in card.classes:
        close_matches = difflib.get_close_matches(name, card.classes, 1)
        hint = (
            f"did you mean {close_matches[0]!r}?"
            if close_matches
            else f"it has {', '.join(card.classes[:50])}"
        )
        raise InputError(f"`{field}` is {name!r}, which is not a class of {card.name}: {hint}")


def _check_channels(cards: Sequence[Card], chains: Iterable[Chain]) -> None:
    for defense in (defense for chain in chains for defense in chain):
        for card in cards:
            if card.channels and not defense.keeps_channels:
                raise InputError(
                    f"Defense {defense.name!r} generates points without channels, but model {card.name!r} "
                    f"requires channels={list(card.channels)}. Remove it from `defenses`."
                )


def _check_voting(cards: Sequence[Card], chains: Iterable[Chain]) -> None:
    for chain in chains:
        for defense in (defense for defense in chain if isinstance(defense, VotingDefense)):
            if len(chain) > 1:
                raise InputError(
                    f"Defense {defense.name!r} cannot be in a chain, since its certificate would not cover "
                    "the other defenses. Give it its own entry in `defenses`."
                )
            for card in cards:
                defense.check_card(card)


def _check_ensembles(runs: Iterable[Run], versions: Mapping[str, ModelVersion]) -> None:
    for run in runs:
        source = versions[run.source].card
        for name, _ in run.attack.helpers if run.attack else ():
            card = versions[name].card
            if card.classes and (set(card.classes), card.channels) != (set(source.classes), source.channels):
                raise InputError(
                    f"Model {card.name!r} must have the classes and channels of {source.name!r} "
                    "to be in its `ensemble`"
                )
