"""Scores the corrupted versions of shapes. Only the predictions are kept: the seed regenerates the clouds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched

from pointproof.attacks.problem import Helpers
from pointproof.corruptions.clean_sequence import CleanInput, sample_clean_input
from pointproof.errors import InputError
from pointproof.evaluation.generation import ProgressCallback
from pointproof.evaluation.inference import Predictor, Query
from pointproof.planning.plans import AuditPlan
from pointproof.planning.sequence_sampling import explain_unsuitable_run
from pointproof.specs.cards import Card
from pointproof.specs.corruptions import Corruption
from pointproof.specs.defenses import Chain, format_chain_name
from pointproof.specs.records import EvaluationInput
from pointproof.specs.results import CorruptedPredictions, Evaluation, Prediction, Sample

# A clean cloud caches about 3 kB for each point, so only this many points are held at a time.
_MAX_CHUNK_POINTS = 2**16

_Outcome = Prediction | InputError


def score_corruptions(
    plan: AuditPlan,
    inputs: Sequence[tuple[EvaluationInput, Sample]],
    helpers: Helpers,
    progress: ProgressCallback,
) -> None:
    """Set the `evaluations` of each input's sample, or its `error`. Each model samples by its own card."""
    max_points = max(plan.model_versions[name].card.points for name in plan.models)
    max_points *= max((len(source.shape.frames) or 1 for source, _ in inputs), default=1)
    chunks = list(batched(inputs, max(_MAX_CHUNK_POINTS // max_points, 1)))
    for chunk_index, chunk in enumerate(chunks):

        def report_progress(fraction: float, chunk_index: int = chunk_index) -> None:
            progress((chunk_index + fraction) / len(chunks))

        _score_chunk(plan, chunk, helpers, report_progress)


def _score_chunk(
    plan: AuditPlan,
    chunk: Sequence[tuple[EvaluationInput, Sample]],
    helpers: Helpers,
    progress: ProgressCallback,
) -> None:
    clouds = _sample_clean_clouds(plan, chunk)
    samples = [sample for _, sample in chunk if not sample.error]
    distinct_clouds = {cloud for model_clouds in clouds.values() for cloud in model_clouds}
    # By model and defense: the outcomes of all shapes when clean, and then under each corruption.
    outcomes: defaultdict[tuple[str, Chain | None], list[list[_Outcome]]] = defaultdict(list)
    for index, corruption in enumerate([None, *plan.corruptions]):
        queries = {cloud: _build_query(cloud, corruption, plan) for cloud in distinct_clouds}
        # A predictor caches each defense's output, which no other corruption can reuse.
        predictor = Predictor(helpers, plan.seed, partial(progress, index / (1 + len(plan.corruptions))))
        for name in plan.models:
            model, model_queries = helpers(name), [queries[cloud] for cloud in clouds[name]]
            for sample, query in zip(samples, model_queries, strict=True):
                _warn_if_resampled(sample, model.card, len(query.shape.vertices))
            for chain in [None, *plan.defenses]:
                outcomes[name, chain].append(predictor.predict(model, model_queries, chain))
    for index, sample in enumerate(samples):
        try:
            sample.evaluations = [
                _build_evaluation(
                    sample, name, chain, outcomes[name, None][0][index], [r[index] for r in rows]
                )
                for (name, chain), rows in outcomes.items()
            ]
        except InputError as error:
            sample.error = str(error)


def _sample_clean_clouds(
    plan: AuditPlan, chunk: Sequence[tuple[EvaluationInput, Sample]]
) -> dict[str, list[CleanInput]]:
    """Each model's clouds, without the shapes that get an `error`. Models share a cloud that is equal."""
    cards = [plan.model_versions[name].card for name in plan.models]
    clouds: dict[str, list[CleanInput]] = {name: [] for name in plan.models}
    for source, sample in chunk:
        try:
            if source.shape.frames and (
                reason := explain_unsuitable_run(source.shape, plan.runs[sample.run], plan)
            ):
                raise InputError(reason)
            sampled = [sample_clean_input(source, card, plan.seed, plan.up) for card in cards]
        except InputError as error:
            sample.error = str(error)
            continue
        for model_clouds, cloud in zip(clouds.values(), sampled, strict=True):
            model_clouds.append(next(filter(cloud.is_equivalent, sampled)))
    return clouds


def _build_query(cloud: CleanInput, corruption: Corruption | None, plan: AuditPlan) -> Query:
    follows_paper = plan.protocol == "paper"
    shape = cloud.generate(corruption, follows_paper) if corruption else cloud.cloud
    return Query(shape, cloud.transform.up, cloud.transform if follows_paper else None, is_sampled=True)


def _warn_if_resampled(sample: Sample, card: Card, point_count: int) -> None:
    min_count, max_count = card.point_count_range
    if not (card.is_built_in or min_count <= point_count <= max_count):
        _add_warning(
            sample,
            f"corrupted clouds outside the `point_range` of {card.name}, {min_count:,} to {max_count:,}, "
            f"were resampled to {card.points:,} points",
        )


def _build_evaluation(
    sample: Sample, model: str, chain: Chain | None, undefended: _Outcome, outcomes: Sequence[_Outcome]
) -> Evaluation:
    """`outcomes` start with that of the clean cloud. Raises its InputError, if that is what it is."""
    clean, *corrupted = outcomes
    if isinstance(undefended, InputError):
        raise undefended
    if isinstance(clean, InputError):
        raise clean
    predictions = [outcome if isinstance(outcome, Prediction) else None for outcome in corrupted]
    if error := next((outcome for outcome in corrupted if isinstance(outcome, InputError)), None):
        _add_warning(sample, f"a corrupted cloud got no prediction, and counts as misclassified: {error}")
    return Evaluation(
        model=model,
        defense=format_chain_name(chain),
        clean=undefended,
        defended=clean if chain else None,
        corrupted=CorruptedPredictions(
            labels=[prediction.label if prediction else None for prediction in predictions],
            confidences=[round(prediction.confidence, 4) if prediction else 0 for prediction in predictions],
        ),
    )


def _add_warning(sample: Sample, warning: str) -> None:
    if warning not in sample.warnings:
        sample.warnings.append(warning)
