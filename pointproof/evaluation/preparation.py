"""Prepares a run's inputs: samples each shape, and settles its label and target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pointproof.attacks.problem import Helpers
from pointproof.errors import InputError, LimitError
from pointproof.evaluation.inference import Predictor, Query
from pointproof.evaluation.meshes import subdivide_surface
from pointproof.evaluation.voting import reject_sequence
from pointproof.planning.plans import Plan, Run
from pointproof.planning.preprocessing import (
    UnitSphereTransform,
    derive_seed,
    ensure_mesh,
    resolve_channel_names,
    resolve_up,
    sample_model_input,
)
from pointproof.planning.sequence_sampling import explain_unsuitable_run, sample_frames, select_frames
from pointproof.shapes.shape import Floats, Shape, get_middle
from pointproof.specs.cards import Card
from pointproof.specs.records import EvaluationInput
from pointproof.specs.results import Input
from pointproof.specs.voting import get_voting_defense


class AttackNotApplicableError(InputError):
    """The shape can be classified, but this run's attack cannot run on it."""


@dataclass(frozen=True)
class PreparedInput:
    """A shape, ready to attack. `surface`, `cloud` and `source_mesh` are in the file's frame."""

    source: EvaluationInput
    surface: Shape
    cloud: Shape
    source_mesh: Shape | None
    """For a cloud from a mesh: the face of each point, in order."""
    transform: UnitSphereTransform
    label: str = ""
    target: str | None = None
    frames: tuple["PreparedInput", ...] = ()
    """For a sequence, each frame alone. `source_mesh` and `transform` are then those of the middle one."""

    def gather_triangles(self) -> Floats:
        """(N, 3, 3): the corners of each point's face. They are not stored, as a sequence has many frames."""
        assert self.source_mesh is not None
        return self.source_mesh.vertices[self.source_mesh.faces]

    def compute_relative_triangles(self) -> Floats:
        """(N, 3, 3): those corners as offsets from their point, in the file's frame."""
        return self.gather_triangles() - self.cloud.vertices[:, None]

    def normalize_triangles(self) -> Floats:
        """(N, 3, 3): those offsets, z up on the unit sphere."""
        return self.transform.to_z_up(self.compute_relative_triangles()) / self.transform.radius

    def describe(self) -> Input:
        shape = self.source.shape
        return Input(
            kind=shape.kind,
            triangles=None if shape.faces is None else len(shape.faces),
            points=len(self.cloud.vertices),
            bounds=(shape.vertices.min(0).tolist(), shape.vertices.max(0).tolist()),
            up=self.transform.up,
            reconstructed=self.surface.kind != shape.kind,
            frames=len(self.frames) or None,
        )


def prepare_inputs(
    inputs: Sequence[EvaluationInput], run: Run, plan: Plan, helpers: Helpers
) -> list[PreparedInput | InputError]:
    """For each input, the prepared one or the reason why there is none."""
    model = helpers(run.source)
    results: list[PreparedInput | InputError] = []
    for source in inputs:
        try:
            results.append(_sample_input(source, run, plan, model.card))
        except InputError as error:
            results.append(error)
    unlabeled = {
        index: result
        for index, result in enumerate(results)
        if isinstance(result, PreparedInput) and result.source.label is None
    }
    queries = [Query(prepared.cloud, prepared.transform.up) for prepared in unlabeled.values()]
    predictions = Predictor(helpers, plan.seed).predict(model, queries)
    for (index, prepared), prediction in zip(unlabeled.items(), predictions, strict=True):
        results[index] = (
            prediction if isinstance(prediction, InputError) else replace(prepared, label=prediction.label)
        )
    if not is_targeted(plan, run):
        return results
    return [r if isinstance(r, InputError) else _assign_target(r, run, plan, model.card) for r in results]


def is_targeted(plan: Plan, run: Run) -> bool:
    return plan.target is not None and not (run.attack and run.attack.decides_verdicts)


def is_strict(plan: Plan, run: Run) -> bool:
    return plan.protocol == "strict" or bool(run.attack and run.attack.decides_verdicts)


def _sample_input(source: EvaluationInput, run: Run, plan: Plan, card: Card) -> PreparedInput:
    if run.external and source.adversarial and len(source.adversarial.frames) != len(source.shape.frames):
        counts = [len(shape.frames) or 1 for shape in (source.adversarial, source.shape)]
        raise InputError("The adversarial shape has {} frames, but the clean one has {}.".format(*counts))
    if source.shape.frames and (reason := explain_unsuitable_run(source.shape, run, plan)):
        raise (AttackNotApplicableError if run.attack else InputError)(reason)
    try:
        surface = ensure_mesh(source.shape, run.budget)
    except InputError as error:
        raise AttackNotApplicableError(str(error)) from None
    seed = derive_seed(plan.seed, "sample", source.name)
    if not surface.frames:
        return _prepare_cloud(source, run, plan, card, surface, *sample_model_input(surface, card, seed))
    sampled, warnings = sample_frames(surface, card, seed)
    surface = surface.with_frames(select_frames(surface, card))
    frames = tuple(
        _prepare_cloud(source, run, plan, card, frame, *sampled_frame)
        for frame, sampled_frame in zip(surface.frames, sampled, strict=True)
    )
    middle = get_middle(frames)
    cloud = replace(middle.cloud, warnings=tuple(warnings)).with_frames(frame.cloud for frame in frames)
    if run.external and (external := source.adversarial):
        source = replace(source, adversarial=external.with_frames(select_frames(external, card)))
    return replace(middle, source=source, surface=surface, cloud=cloud, frames=frames)


def _prepare_cloud(
    source: EvaluationInput,
    run: Run,
    plan: Plan,
    card: Card,
    surface: Shape,
    cloud: Shape,
    source_mesh: Shape | None,
) -> PreparedInput:
    if any(map(get_voting_defense, plan.defenses)):
        reject_sequence(source.shape)
        cloud = _select_certified_cloud(surface, cloud, plan)
    cloud = replace(cloud, up=source.shape.up, up_source=source.shape.up_source)
    for name in plan.models:
        resolve_channel_names(cloud, plan.model_versions[name].card)
    transform = UnitSphereTransform.fit(cloud.vertices, resolve_up(plan.up, source.shape, card))
    if run.attack and (reason := run.attack.explain_too_few_points(len(cloud.vertices))):
        raise AttackNotApplicableError(reason)
    try:
        surface = subdivide_surface(surface, transform, run.budget, card)
    except LimitError as error:
        raise AttackNotApplicableError(str(error)) from None
    return PreparedInput(source, surface, cloud, source_mesh, transform, source.label or "")


def _select_certified_cloud(shape: Shape, sampled: Shape, plan: Plan) -> Shape:
    """The file's whole cloud, unless it is a mesh, or attacks need the model's own point count."""
    if shape.faces is None and len(shape.vertices) == len(sampled.vertices):
        return sampled
    if shape.faces is None and not any(run.attack or run.external for run in plan.runs):
        return replace(shape, warnings=sampled.warnings)
    warning = f"certificates are about the points that were sampled from the {shape.kind}, not about its file"
    return replace(sampled, warnings=(*sampled.warnings, warning))


def _assign_target(prepared: PreparedInput, run: Run, plan: Plan, card: Card) -> PreparedInput | InputError:
    source, target = prepared.source, prepared.source.target or plan.target
    if target == "random" and target not in card.classes:
        wrong_classes = [name for name in card.classes if name != prepared.label]
        target = wrong_classes[derive_seed(plan.seed, "target", source.name) % len(wrong_classes)]
    if target == prepared.label and run.attack and source.label is None:
        return InputError(
            f"Model {card.name!r} already classifies the clean shape as {target!r}. Choose another `target`."
        )
    return replace(prepared, target=target)
