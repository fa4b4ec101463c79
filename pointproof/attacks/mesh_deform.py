"""`mesh-deform`: a cascade of momentum descents on a mesh's control points, each step on a fresh sample."""

from dataclasses import replace

from torch import Tensor

from pointproof.attacks.cascade import Stage, build_descent_stage, build_probe_stages, run_cascade
from pointproof.attacks.momentum import MomentumDescent
from pointproof.attacks.problem import Problem
from pointproof.attacks.resampling import Augmentation, build_resampled_problem
from pointproof.ops.lattice import blur_field
from pointproof.specs.attacks.mesh import MeshDeform
from pointproof.threats.base import Perturbation

# Multiples of `Problem.min_margin`. The first is about 2.5 standard deviations of the margin between samples.
_MARGIN_FACTOR, _TRANSFER_MARGIN_FACTOR = 12, 50
_TRANSFER_WARP = 0.1


def run_mesh_deform(spec: MeshDeform, problem: Problem) -> Perturbation:
    augmentation = Augmentation(spec.heading, spec.noise, _TRANSFER_WARP * spec.transfer)
    # The margins need calibrated logits under either protocol.
    problem = build_resampled_problem(replace(problem, is_strict=True), spec.draws, augmentation)
    if spec.smoothing:
        problem = _blur_displacements(problem, spec.smoothing)
    stages = _build_stages(spec.steps, probe_count=6 if problem.targets is None else 0)
    result = run_cascade(problem, stages, _TRANSFER_MARGIN_FACTOR if spec.transfer else _MARGIN_FACTOR)
    return Perturbation(blur_field(result.delta, spec.smoothing))


def run_mesh_cascade(problem: Problem) -> Perturbation:
    """`auto` at a budget that deforms the mesh. A change of its results needs a new `Auto.version`."""
    first, *others = _build_stages(100, probe_count=12)
    # The clean mesh can be a stationary point of the loss, as a plane is for a model of its normals.
    restart = build_descent_stage(MomentumDescent(60, step_size=1, momentum=0.75), "random")
    problem = build_resampled_problem(problem, problem.draws)
    return run_cascade(problem, [first, restart, *others], _MARGIN_FACTOR)


def _blur_displacements(problem: Problem, pass_count: int) -> Problem:
    def classify(nodes: Tensor, batch_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        clean = problem.clean[batch_indices.repeat(len(nodes) // len(batch_indices))]
        return problem.classifier(clean + blur_field(nodes - clean, pass_count), batch_indices, None)

    return replace(problem, classifier=classify)


def _build_stages(step_count: int, probe_count: int) -> list[Stage]:
    descent = MomentumDescent(step_count, step_size=1, momentum=0.75)
    probe = MomentumDescent(max(step_count // 4, 2), step_size=1.2, momentum=0.7)
    return [
        build_descent_stage(descent, "clean"),
        *build_probe_stages(probe, [3] * probe_count),
        *(build_descent_stage(descent, "clean", 1, rank) for rank in range(probe_count // 3)),
        build_descent_stage(MomentumDescent(3 * step_count, step_size=0.6, momentum=0.8), "best", 1),
    ]
