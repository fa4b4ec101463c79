import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointproof.planning.costs import InputSize, ShapeSize
from pointproof.planning.planner import plan_attack, plan_audit, resolve_zoo_model
from pointproof.planning.preprocessing import sample_model_input
from pointproof.planning.selection import Selection, pack_entries
from pointproof.settings import ServiceLimits
from pointproof.shapes.entry import Entry
from pointproof.shapes.shape import Shape
from pointproof.specs.jobs import AttackRequest, AuditOptions

MODEL = resolve_zoo_model("dgcnn-modelnet40")


def resolve_model(name):
    """DGCNN, with a card that passes any cloud unchanged."""
    return MODEL.model_copy(update={"card": MODEL.card.model_copy(update={"point_range": (4, 100_000)})})


def make_cloud(point_count):
    return Shape(np.random.default_rng(0).normal(size=(point_count, 3)))


@given(st.integers(4, 60), st.booleans(), st.sampled_from(["surface", "barycenters"]))
def test_point_count_is_what_the_model_gets(element_count, is_mesh, sampling):
    card = MODEL.card.model_copy(update={"points": 20, "point_range": (10, 40), "sampling": sampling})
    shape = make_cloud(element_count)
    if is_mesh:
        shape = Shape(make_cloud(3 * element_count).vertices, np.arange(3 * element_count).reshape(-1, 3))
    cloud, _ = sample_model_input(shape, card, 0)
    assert ShapeSize.measure(shape).count_model_points(card) == len(cloud.vertices)


@pytest.mark.parametrize(
    ("point_count", "step_count", "is_accepted"), [(1024, 100_000, True), (100_000, 1000, False)]
)
def test_attack_is_costed_by_its_real_point_count(point_count, step_count, is_accepted):
    request = AttackRequest(model="m", attack={"name": "pgd", "steps": step_count})
    [task] = plan_attack(request, make_cloud(point_count), resolve_model).build_tasks()
    assert (task.cost <= ServiceLimits().max_task_passes) == is_accepted


@pytest.mark.parametrize(("point_count", "batch_size"), [(1024, 32), (8192, 4), (50_000, 1)])
def test_audit_batches_shrink_with_its_largest_cloud(point_count, batch_size):
    shapes = [make_cloud(point_count), *[make_cloud(64)] * 39]
    entries = [
        entry for entry, _ in pack_entries(Entry(str(i), "chair", None, s) for i, s in enumerate(shapes))
    ]
    plan = plan_audit(
        AuditOptions(attacks=["noise"]), ["m"], Selection("set", "", entries, ()), resolve_model
    )
    assert max(len(task.positions) for task in plan.build_tasks()) == batch_size


def test_sequence_costs_as_much_as_its_frames():
    frame = make_cloud(1024)
    costs = [
        InputSize.measure(MODEL.card, [ShapeSize.measure(shape)]).estimate_pass_cost(MODEL.card)
        for shape in (frame, frame.with_frames([frame] * 7))
    ]
    assert costs == [5, 35]
