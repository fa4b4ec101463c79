"""Named sets of external clouds, which an audit scores beside its attacks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pointproof.errors import InputError
from pointproof.planning.selection import DatasetEntry, Selection, sample_stratified, select_entries
from pointproof.specs.cards import Card
from pointproof.specs.jobs import AuditOptions
from pointproof.suites import resolve_suite


def build_selection(
    dataset: str,
    input_sha256: str,
    entries: Sequence[DatasetEntry],
    adversarial: Sequence[DatasetEntry] | Mapping[str, Sequence[DatasetEntry]] | None,
    cards: Sequence[Card],
    options: AuditOptions,
) -> Selection:
    """Select an audit's shapes. With named sets in `adversarial`, only shapes that all of them have."""
    if not isinstance(adversarial, Mapping):
        return Selection(dataset, input_sha256, *select_entries(entries, adversarial, cards, options))
    unlimited = options.model_copy(update={"limit": None})
    matches, unreadable, split = {}, [], "all"
    for name, clouds in adversarial.items():
        try:
            matched, set_unreadable, split = select_entries(entries, clouds, cards, unlimited)
        except InputError as error:
            raise InputError(f"with the external set {name!r}: {error}") from None
        matches[name] = {replace(entry, adversarial_digest=None): entry for entry in matched}
        unreadable += [item for item in set_unreadable if item not in unreadable]
    first, *others = matches.values()
    shared = [entry for entry in first if all(entry in other for other in others)]
    if not shared:
        raise InputError(f"the sets of `adversarial` ({', '.join(adversarial)}) have no shape in common")
    suite = resolve_suite(options) if options.suite else None
    selected = sample_stratified(shared, options.limit or (suite.limit if suite else None), options.seed)
    external_sets = {name: [matched[entry] for entry in selected] for name, matched in matches.items()}
    return Selection(dataset, input_sha256, selected, tuple(unreadable), split, external_sets)
