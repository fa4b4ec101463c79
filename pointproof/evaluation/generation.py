"""Generates adversarial clouds: attacks prepared inputs in batches, and returns to the files' frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pointproof.attacks.batching import map_tensors
from pointproof.attacks.history import get_history
from pointproof.attacks.problem import Helpers
from pointproof.evaluation.attack_runner import AttackOutput, SequenceOptions, run_attack
from pointproof.evaluation.classifier import Batch
from pointproof.evaluation.memory import run_within_memory
from pointproof.evaluation.meshes import apply_deformation, normalize_mesh
from pointproof.evaluation.normals import update_normals
from pointproof.evaluation.preparation import PreparedInput, is_strict, is_targeted
from pointproof.evaluation.sequence_attack import build_sequence_attack
from pointproof.evaluation.sequence_distances import compute_maxima
from pointproof.networks.model import Model
from pointproof.planning.plans import Plan, Run
from pointproof.planning.preprocessing import derive_seed
from pointproof.shapes.shape import Floats, Shape, get_middle
from pointproof.specs.results import AttackDetails
from pointproof.threats.angular import get_angles
from pointproof.threats.mesh import MeshThreat, Surfaces
from pointproof.threats.point_addition import append_points

ProgressCallback = Callable[[float], None]
"""Takes the fraction of the work that is done. It may raise, to stop the work."""


@dataclass(frozen=True)
class AdversarialCloud:
    cloud: Shape
    has_invalid_gradients: bool = False
    batch_size: int = 1
    details: AttackDetails = field(default_factory=AttackDetails)
    sizes: dict[str, float] = field(default_factory=dict)


def generate_clouds(
    inputs: Sequence[PreparedInput], run: Run, plan: Plan, helpers: Helpers, progress: ProgressCallback
) -> list[AdversarialCloud]:
    """Attack clouds of one point count together, or in halves if they do not fit in memory."""
    attack_inputs = _attack_sequences if inputs[0].frames else _attack_batch
    return run_within_memory(partial(attack_inputs, run, plan, helpers), inputs, progress)


def _attack_sequences(
    run: Run, plan: Plan, helpers: Helpers, inputs: Sequence[PreparedInput], progress: ProgressCallback
) -> list[AdversarialCloud]:
    """Each sequence is a batch of its own."""
    assert run.attack is not None
    results: list[AdversarialCloud] = []
    for prepared in inputs:
        attack = build_sequence_attack(prepared, run.attack, helpers(run.source))
        frames = [replace(frame, label=prepared.label, target=prepared.target) for frame in attack.inputs]
        outputs = _attack_batch(
            run,
            plan,
            helpers,
            frames,
            lambda fraction: progress((len(results) + fraction) / len(inputs)),
            attack.options,
        )
        cloud = prepared.cloud.with_frames(attack.build_frames([output.cloud for output in outputs]))
        is_invalid = any(output.has_invalid_gradients for output in outputs)
        sizes = compute_maxima([output.sizes for output in outputs])
        results.append(AdversarialCloud(cloud, is_invalid, 1, get_middle(outputs).details, sizes))
    return results


def _attack_batch(
    run: Run,
    plan: Plan,
    helpers: Helpers,
    inputs: Sequence[PreparedInput],
    progress: ProgressCallback,
    sequence: SequenceOptions | None = None,
) -> list[AdversarialCloud]:
    assert run.attack is not None
    model = helpers(run.source)
    clouds, transforms = [prepared.cloud for prepared in inputs], [prepared.transform for prepared in inputs]
    seeds = [derive_seed(plan.seed, "attack", prepared.source.name) for prepared in inputs]
    surfaces = None
    if run.attack.budget.kind_info.needs_surface:
        surfaces = Surfaces([normalize_mesh(p.surface, p.transform) for p in inputs], model.card, seeds)
    output = run_attack(
        run.attack,
        model,
        Batch.from_clouds(clouds, transforms, model.card, model.axes),
        _encode_labels([prepared.label for prepared in inputs], model),
        seeds,
        helpers,
        targets=_encode_labels([str(p.target) for p in inputs], model) if is_targeted(plan, run) else None,
        triangles=_stack_triangles(inputs).to(model.device) if run.attack.budget.needs_mesh else None,
        surfaces=surfaces,
        through=run.through,
        is_strict=is_strict(plan, run),
        sequence=sequence,
        report_progress=progress,
    )
    sizes = output.threat.measure_size(output.perturbation)
    size_values = [] if sizes is None else sizes.tolist()
    output = replace(output, perturbation=map_tensors(Tensor.cpu, output.perturbation))
    results = []
    for index, has_invalid_gradients in enumerate(output.has_invalid_gradients.tolist()):
        details = _collect_details(output, index)
        cloud = _apply_perturbation(output, index, details, inputs[index])
        size: dict[str, float] = {run.attack.budget.kind: size_values[index]} if size_values else {}
        results.append(AdversarialCloud(cloud, has_invalid_gradients, len(inputs), details, size))
    return results


def _collect_details(output: AttackOutput, index: int) -> AttackDetails:
    perturbation = output.perturbation
    keep_mask, query_counts = perturbation.keep_mask, perturbation.query_counts
    return AttackDetails(
        kept=None if keep_mask is None else keep_mask[index].nonzero()[:, 0].tolist(),
        added=None if perturbation.added_points is None else int(perturbation.count_added_points()[index]),
        queries=None if query_counts is None else int(query_counts[index]),
        angles=get_angles(output.threat, perturbation, index),
        history=get_history(perturbation, index),
    )


def _apply_perturbation(
    output: AttackOutput, index: int, details: AttackDetails, prepared: PreparedInput
) -> Shape:
    """Return the adversarial cloud, or deformed mesh, at `index` of the batch, in its file's frame."""

    def to_file_frame(offsets: Tensor) -> Floats:
        return prepared.transform.perturbation_to_file(offsets.double().numpy())

    delta = output.perturbation.delta[index]
    if isinstance(output.threat, MeshThreat):
        return apply_deformation(output.threat, delta.double().numpy(), prepared.surface, prepared.transform)
    kept_indices = None if details.kept is None else np.array(details.kept)
    cloud = output.threat.apply(prepared.cloud, to_file_frame(delta), kept_indices)
    cloud = update_normals(prepared.cloud, cloud) if output.threat.deforms_surface else cloud
    if (added_points := output.perturbation.added_points) is None:
        return cloud
    return append_points(
        cloud, prepared.transform.center + to_file_frame(added_points[index, : details.added])
    )


def _stack_triangles(inputs: Sequence[PreparedInput]) -> Tensor:
    """(B, N, 3, 3): each point's triangle relative to it, on the unit sphere."""
    return torch.from_numpy(np.stack([prepared.normalize_triangles() for prepared in inputs]))


def _encode_labels(names: Sequence[str], model: Model) -> Tensor:
    return torch.tensor([model.card.classes.index(name) for name in names], device=model.device)
