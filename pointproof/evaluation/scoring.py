"""Scores samples with each of a plan's models and defenses, as the files that will be downloaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pointproof.analysis.criterion import decide_success
from pointproof.attacks.problem import Helpers
from pointproof.errors import InputError
from pointproof.evaluation.fresh_samples import score_fresh_samples
from pointproof.evaluation.inference import Predictor, Query
from pointproof.evaluation.preparation import is_strict
from pointproof.planning.plans import Plan, Run
from pointproof.planning.preprocessing import UnitSphereTransform, resolve_up
from pointproof.shapes.deformed import is_deformed
from pointproof.shapes.shape import Shape
from pointproof.specs.cards import Card
from pointproof.specs.defenses import Chain, format_chain_name
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Evaluation, Prediction, Sample


@dataclass
class _Entry:
    """One sample while it is scored. `clean_predictions` is keyed by model and defense."""

    sample: Sample
    clean: Query
    adversarial: Query | None
    clean_predictions: dict[tuple[str, str | None], Prediction]
    evaluations: list[Evaluation] = field(default_factory=list)
    error: str | None = None


def score_samples(
    samples: Sequence[EvaluatedSample],
    run: Run,
    plan: Plan,
    helpers: Helpers,
    previous_samples: Sequence[Sample],
    check_canceled: Callable[[], None],
) -> list[EvaluatedSample]:
    """Set each sample's `evaluations`, or its `error`. `previous_samples` supply clean predictions."""
    entries = [_create_entry(sample, run, plan, previous_samples) for sample in samples]
    predictor = Predictor(helpers, plan.seed, check_canceled)

    def adapt_query(model: str, entry: _Entry, query: Query) -> Query:
        if model != run.source and (plan.up is None or plan.is_up_inferred):
            return _adapt_axes(query, entry.clean.shape, helpers(model).card)
        return query

    def predict(
        model: str, chain: Chain | None, get_query: Callable[[_Entry], Query | None]
    ) -> dict[int, Prediction]:
        """The predictions by entry index, for the entries that have a query. Errors go to their entries."""
        queries = {
            index: adapt_query(model, entry, query)
            for index, entry in enumerate(entries)
            if not entry.error and (query := get_query(entry))
        }
        predictions = {}
        for index, result in zip(
            queries, predictor.predict(helpers(model), [*queries.values()], chain), strict=True
        ):
            if isinstance(result, InputError):
                entries[index].error = str(result)
            else:
                predictions[index] = result
        return predictions

    def predict_clean(model: str, chain: Chain | None) -> None:
        key = model, format_chain_name(chain)
        predictions = predict(
            model, chain, lambda entry: None if key in entry.clean_predictions else entry.clean
        )
        for index, prediction in predictions.items():
            entries[index].clean_predictions[key] = prediction

    def resample_mesh(model: str, chain: Chain | None, entry: _Entry, query: Query) -> None:
        try:
            entry.evaluations[-1] = score_fresh_samples(
                entry.evaluations[-1],
                entry.sample,
                entry.clean.shape,
                adapt_query(model, entry, query),
                helpers(model).card,
                run.attack,
                plan.seed,
                lambda queries: predictor.predict(helpers(model), queries, chain),
            )
        except InputError as error:
            entry.error = str(error)

    for model in plan.models:
        predict_clean(model, None)
        for chain in plan.get_defense_chains(run):
            predict_clean(model, chain)
            adversarial = predict(model, chain, lambda entry: entry.adversarial)
            downloaded = predict(model, chain, _get_download_query)
            for index, entry in enumerate(entries):
                if not entry.error:
                    predictions = adversarial.get(index), downloaded.get(index)
                    entry.evaluations.append(_build_evaluation(entry, model, chain, *predictions))
                    if entry.adversarial and is_deformed(entry.adversarial.shape):
                        resample_mesh(model, chain, entry, entry.adversarial)
    return [
        replace(sample, sample=entry.sample.model_copy(update=_get_update(entry, run)))
        for sample, entry in zip(samples, entries, strict=True)
    ]


def _create_entry(
    evaluated: EvaluatedSample, run: Run, plan: Plan, previous_samples: Sequence[Sample]
) -> _Entry:
    sample, clean, adversarial = evaluated.sample, evaluated.clean, evaluated.adversarial
    assert clean is not None
    assert sample.input is not None
    up = sample.input.up
    transform = None if is_strict(plan, run) else UnitSphereTransform.fit(clean.vertices, up)
    clean_predictions = {
        (evaluation.model, evaluation.defense): evaluation.defended or evaluation.clean
        for other in previous_samples
        if other.position == sample.position
        and (other.source, other.attack, other.input) == (run.source, None, sample.input)
        and is_strict(plan, plan.runs[other.run]) == is_strict(plan, run)
        for evaluation in other.evaluations
    }
    return _Entry(
        sample,
        Query(clean, up, transform),
        Query(adversarial, up, transform) if adversarial else None,
        clean_predictions,
    )


def _adapt_axes(query: Query, clean: Shape, card: Card) -> Query:
    """A file that is not z up is converted for some models and not for others, so resolve it for each."""
    if clean.up == "z":
        return query
    up = resolve_up(None, clean, card)
    return Query(query.shape, up, query.transform and replace(query.transform, up=up))


def _get_download_query(entry: _Entry) -> Query | None:
    """Under `paper`, the adversarial cloud as a prediction job would score it."""
    query = entry.adversarial
    return replace(query, transform=None) if query and query.transform else None


def _build_evaluation(
    entry: _Entry,
    model: str,
    chain: Chain | None,
    adversarial: Prediction | None,
    downloaded: Prediction | None,
) -> Evaluation:
    clean, defense = entry.clean_predictions[model, None], format_chain_name(chain)
    return Evaluation(
        model=model,
        defense=defense,
        clean=clean,
        defended=entry.clean_predictions[model, defense] if chain else None,
        adversarial=adversarial,
        downloaded=downloaded
        if downloaded and adversarial and downloaded.label != adversarial.label
        else None,
        success=decide_success(entry.sample, clean, adversarial),
    )


def _get_update(entry: _Entry, run: Run) -> dict[str, object]:
    return {"source": run.source} | (
        {"error": entry.error} if entry.error else {"evaluations": entry.evaluations}
    )
