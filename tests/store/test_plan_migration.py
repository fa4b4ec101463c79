"""Migration 0002, on generated plans. tests/release opens databases that the release wrote."""

import tracemalloc

import pytest
from sqlalchemy import MetaData, Table, insert, select

from pointproof.planning.planner import resolve_zoo_model
from pointproof.planning.plans import parse_plan
from pointproof.store.database import Database, open_database
from pointproof.store.tables import JobRow, get_utc_now
from tests.service.deployment import MODEL

KINDS = ["attack", "prediction", "audit", "model", "dataset"]
MODEL_VERSION = resolve_zoo_model(MODEL)
FORMAT_1_PLAN = {
    "pins": {MODEL: MODEL_VERSION.model_dump(mode="json")},
    "runs": [{"source": MODEL, "attack": None, "through": None, "external": False, "round": 0}],
    "models": [MODEL],
    "defenses": [],
    "up": "y",
    "seed": 2**63 - 1,
    "target": "chair",
    "protocol": "paper",
    "input_sha256": "digest",
    "dataset": "shapes@1",
    "shapes": 7,
    "shapes_sha256": "",
    "unreadable": [{"name": "étagère", "cause": "truncated"}],
    "suite": None,
    "rescoring": False,
    "low_frequencies": [100],
    "check_accuracy": True,
    "batch_size": None,
    "task_scale": 16,
    "gate": None,
    "min_robust_accuracy": 0.1,
    "baseline": None,
}


@pytest.fixture
def database(settings):
    """A database with schema 0001."""
    database = Database(settings)
    database.migrate("0001")
    yield database
    database.engine.dispose()


def write_format_1_jobs(database, jobs):
    """Store a job for each (kind, plan)."""
    columns = {"owner": "local", "status": "queued", "request_sha256": "", "spec": {}, "warnings": []}
    columns |= {"resumed_from": 0, "created_at": get_utc_now()}
    rows = [
        columns | {"id": str(index), "kind": kind, "plan": plan} for index, (kind, plan) in enumerate(jobs)
    ]
    with database.write() as session:
        session.execute(insert(Table("jobs", MetaData(), autoload_with=session.connection())), rows)


def load_plans(database):
    with database.read() as session:
        return session.scalars(select(JobRow.plan).order_by(JobRow.sequence_number)).all()


def test_each_kind_of_job_gets_its_plan_type_and_keeps_its_values(settings, database):
    kinds = KINDS * 25  # several batches
    write_format_1_jobs(database, [(kind, FORMAT_1_PLAN) for kind in kinds])
    open_database(settings).engine.dispose()
    plans = [parse_plan(plan) for plan in load_plans(database)]
    assert [(plan.kind, plan.input_sha256) for plan in plans] == [(kind, "digest") for kind in kinds]
    attack, prediction, audit = plans[-5:-2]
    for plan in attack, prediction, audit:
        assert plan.model_versions == {MODEL: MODEL_VERSION}
        assert (plan.up, plan.seed, plan.target, plan.protocol) == ("y", 2**63 - 1, "chair", "paper")
    assert (audit.shapes, audit.task_scale, audit.min_robust_accuracy) == (7, 16, 0.1)
    assert audit.unreadable[0].name == "étagère"


def test_failure_in_a_later_batch_rolls_back_the_earlier_ones(database):
    plans = [FORMAT_1_PLAN] * 120 + [{}]
    write_format_1_jobs(database, [("attack", plan) for plan in plans])
    with pytest.raises(KeyError):
        database.migrate()
    assert load_plans(database) == plans
    assert not database.is_current()


def test_memory_does_not_grow_with_the_job_count(database):
    job_count, plan_bytes = 1000, 20_000
    write_format_1_jobs(database, [("audit", FORMAT_1_PLAN | {"dataset": "x" * plan_bytes})] * job_count)
    tracemalloc.start()
    database.migrate()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert database.is_current()
    assert peak_bytes < job_count * plan_bytes / 2
