"""`pointproof.audit`: the service's audit, run in this process."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from pointproof.analysis.cell_shapes import iterate_cell_shapes
from pointproof.analysis.corrupted_samples import find_corrupted_sample, regenerate_sample
from pointproof.errors import InputError
from pointproof.evaluation.executor import execute_task
from pointproof.evaluation.generation import ProgressCallback
from pointproof.library.datasets import DatasetLike, get_dataset_name, iterate_entries
from pointproof.library.models import BARE_CARD_FIELDS, ModelLike, ModelRegistry
from pointproof.library.result_store import TemporaryResultStore
from pointproof.networks.adapter import UserNetwork
from pointproof.planning.external_sets import build_selection
from pointproof.planning.planner import plan_audit
from pointproof.planning.plans import AuditPlan
from pointproof.planning.selection import DatasetEntry
from pointproof.report.documents import DOCUMENTS
from pointproof.report.examples import load_corrupted_examples, select_examples
from pointproof.report.exports import format_results_csv, write_clouds
from pointproof.report.meshes import convert_to_clouds, write_meshes
from pointproof.report.page import render_report
from pointproof.shapes.shape import Shape
from pointproof.specs.audits import AuditResult
from pointproof.specs.base import NAME, ensure_list, parse_spec
from pointproof.specs.cell_shapes import CellQuery, CellShape
from pointproof.specs.files import load_audit_options
from pointproof.specs.jobs import AuditOptions
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Sample

_AnyModel = ModelLike | UserNetwork


class Report:
    """A finished audit. `result` equals the API's, and its fields are attributes of the report too."""

    def __init__(self, result: AuditResult, plan: AuditPlan, store: TemporaryResultStore) -> None:
        self.result, self._plan, self._store = result, plan, store

    def __getattr__(self, name: str) -> Any:
        if name not in AuditResult.model_fields:
            raise AttributeError(name)
        return getattr(self.result, name)

    def samples(self) -> Iterator[Sample]:
        """Yield a sample for each shape and run, including the clean run."""
        return self._store.iterate_samples()

    def cell_shapes(self, query: CellQuery | dict[str, Any], counted: bool = True) -> Iterator[CellShape]:
        """Yield the shapes that a rate counts or, if not `counted`, its other shapes."""
        query = parse_spec(CellQuery, query)
        return iterate_cell_shapes(self._plan, query, self.samples(), lambda: self.result, counted)

    def load_corrupted(self, model: str, index: int, position: int) -> EvaluatedSample:
        """Regenerate the cloud that `model` scored for a shape, under the corruption at `index`."""
        sample = find_corrupted_sample(self._plan, self._store.iterate_samples([position]))
        return regenerate_sample(self._plan, self._store.load_inputs([position])[0], sample, model, index)

    def save(self, path: str | Path) -> None:
        """Write the report (`.html`), the cells (`.csv`), the clouds (`.npz`) or the result (`.json`).

        Tables are `.tex` or `.md`, figures `.svg` or `.pdf`, and the verdict as JUnit is `.xml`.
        Adversarial meshes are `.zip`.
        """
        path = Path(path)
        match path.suffix.lower():
            case ".html":
                examples = [self._store.load_clouds(sample) for sample in select_examples(self.samples())]
                examples += load_corrupted_examples(
                    self._plan, self.result, self.samples(), self._store.load_inputs
                )
                path.write_text(render_report(self.result, examples), "utf-8")
            case ".csv":
                path.write_text(format_results_csv(self.result), "utf-8", newline="")
            case ".npz":
                with path.open("wb") as file:
                    samples = map(self._store.load_clouds, self.samples())
                    write_clouds(file, (convert_to_clouds(sample, self._plan) for sample in samples))
            case ".zip":
                with path.open("wb") as file:
                    write_meshes(file, map(self._store.load_clouds, self.samples()))
            case ".json":
                path.write_text(self.result.model_dump_json(indent=1), "utf-8")
            case suffix if suffix in DOCUMENTS:
                path.write_bytes(DOCUMENTS[suffix].render(self.result))
            case _:
                raise InputError(
                    f"{path} must end in {', '.join(DOCUMENTS)}, .html, .csv, .npz, .zip or .json"
                )


def audit(
    model: _AnyModel | Sequence[_AnyModel],
    dataset: DatasetLike,
    *,
    transfer_to: _AnyModel | Sequence[_AnyModel] = (),
    adversarial: DatasetLike | Mapping[str, DatasetLike] | None = None,
    sequences: bool = False,
    on_progress: ProgressCallback = lambda fraction: None,
    **options: Any,
) -> Report:
    """Audit one model or several on a labeled data set.

    Args:
        model: What `load_model` returns or takes by name, or any torch callable, which is probed and then
            receives clouds unchanged.
        dataset: The path of a directory, zip or tar of class directories, or of an NPZ or HDF5 file;
            `(points, labels)` of shapes (S, N, C) and (S,); or a torch Dataset of `(points, label)` items.
        adversarial: A data set of externally generated clouds, to evaluate without attacking; or such data
            sets by name, to evaluate beside `attacks`.
        sequences: Read the files in a directory as the frames of one sequence, instead of as a shape each.
        on_progress: Receives the completed fraction.
        options: The other fields of an audit's spec, such as `suite`, `attacks`, `defenses` and `limit`. For
            a bare callable, `classes`, `channels`, `layout`, `normalization`, `output` and `random`.
    """
    card_fields = {key: options.pop(key) for key in BARE_CARD_FIELDS if key in options}
    spec = _parse_options(options, is_external=not isinstance(adversarial, Mapping | None))
    store, models = TemporaryResultStore(), ModelRegistry()
    entries = store.add_dataset(iterate_entries(dataset, sequences))
    adversarial_entries = _store_external_clouds(store, adversarial, sequences)

    if not (source_models := ensure_list(model)):
        raise InputError("`model` is empty: give at least one model")
    example = next((store.load_shape(entry.digest) for entry in entries if entry.digest), None)
    names = _add_models(models, [*source_models, *ensure_list(transfer_to)], example, entries, card_fields)
    sources = names[: len(source_models)]
    spec = spec.model_copy(update={"transfer_to": tuple(names[len(sources) :])})

    cards = [models.load(name).card for name in names]
    input_sha256 = hashlib.sha256(repr([entry.digest for entry in entries]).encode()).hexdigest()
    selection = build_selection(
        get_dataset_name(dataset), input_sha256, entries, adversarial_entries, cards, spec
    )
    store.selected_entries = selection.stored_entries
    plan = plan_audit(
        spec,
        sources,
        selection,
        models.get_version,
        external=adversarial is not None,
        task_scale=models.task_scale,
    )
    with models.prepare_evaluation():
        return Report(_execute_audit(plan, store, models, on_progress), plan, store)


def _store_external_clouds(
    store: TemporaryResultStore, adversarial: DatasetLike | Mapping[str, DatasetLike] | None, sequences: bool
) -> list[DatasetEntry] | dict[str, list[DatasetEntry]] | None:
    if not isinstance(adversarial, Mapping):
        return None if adversarial is None else store.add_dataset(iterate_entries(adversarial, sequences))
    if not adversarial or not all(isinstance(name, str) and re.fullmatch(NAME, name) for name in adversarial):
        raise InputError("`adversarial` must map one or more names, of letters, digits and ._-, to data sets")
    return {
        name: store.add_dataset(iterate_entries(clouds, sequences)) for name, clouds in adversarial.items()
    }


def _parse_options(options: dict[str, Any], is_external: bool) -> AuditOptions:
    lists = {
        key: ensure_list(options[key])
        for key in ("attacks", "certify", "defenses", "low_frequencies")
        if key in options
    }
    spec = parse_spec(AuditOptions, load_audit_options(options) | lists)
    if is_external and (spec.attacks or spec.suite):
        raise InputError(
            "`adversarial` clouds are evaluated, not attacked: omit `attacks` and `suite`, "
            "or give `adversarial` as data sets by name"
        )
    return spec


def _add_models(
    models: ModelRegistry,
    sources: Sequence[_AnyModel],
    example: Shape | None,
    entries: Sequence[DatasetEntry],
    card_fields: dict[str, Any],
) -> list[str]:
    """Register `sources` and return their names. `card_fields` apply to the bare callables among them."""
    has_bare_model = not all(isinstance(source, ModelLike) for source in sources)
    names: list[str] = []
    for source in sources:
        if isinstance(source, ModelLike):
            names.append(models.add(source, **({} if has_bare_model else card_fields)))
            continue
        inherited_fields = {"classes": models.load(names[0]).card.classes} if names else {}
        fields = inherited_fields | card_fields
        class_name = next(
            (entry.label for entry in entries if entry.label and not entry.label.isdecimal()), None
        )
        if class_name and "classes" not in fields:
            raise InputError(
                f"the labels are names, such as {class_name!r}, but the model has no class names: "
                "pass `classes` in the order of its outputs"
            )
        names.append(models.add(source, example, **fields))
    return names


def _execute_audit(
    plan: AuditPlan, store: TemporaryResultStore, models: ModelRegistry, on_progress: ProgressCallback
) -> AuditResult:
    tasks = plan.build_tasks()
    completed_cost, total_cost = 0.0, sum(task.cost for task in tasks)

    def report_progress(fraction: float) -> None:
        on_progress((completed_cost + fraction * task.cost) / total_cost)

    for task in tasks:
        output = execute_task(plan, task, store, models.load, report_progress)
        store.add_samples(output.evaluated_samples)
        completed_cost += task.cost
    on_progress(1)
    return cast(AuditResult, output.results[0])
