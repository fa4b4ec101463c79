"""A worker in the test's process: checkpoints, yielding, cancellation and task sizes."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
from pointproof.workers import heartbeat, time_slices
from pointproof.workers.heartbeat import LeaseHeartbeat
from pointproof.workers.runner import Runner
from sqlalchemy import select

from pointproof.attacks.optimizers import Adam
from pointproof.attacks.problem import Problem
from pointproof.shapes.write import write_cloud
from pointproof.store.tables import CheckpointRow, TaskRow
from pointproof.store.workers import WorkerInfo
from tests.factories import make_test_clouds
from tests.service.deployment import MODEL
from tests.service.servers import wait_until
from tests.store.factories import add_job, claim_task, count_rows
from tests.store.local import create_test_client

STEP_COUNT = 6


@pytest.fixture
def api(settings, database):
    return create_test_client(settings, database)


@pytest.fixture
def runner(settings, database, monkeypatch):
    """A worker whose every step is a time slice."""
    monkeypatch.setattr(time_slices, "_SLICE_PER_SAVE_SECOND", 0)
    monkeypatch.setattr(time_slices, "_TURN_PER_REPLAY_SECOND", 0)
    runner = Runner(settings.model_copy(update={"slice_seconds": 1e-9}), "worker")
    yield runner
    runner.database.engine.dispose()


@pytest.fixture
def step_hooks(monkeypatch):
    """Counts the attacks' steps, and calls `hooks.at[n]` during the n-th."""
    hooks, compute_gradient = SimpleNamespace(step_count=0, at={}), Problem.compute_gradient

    def count_step(*arguments):
        hooks.step_count += 1
        hooks.at.get(hooks.step_count, lambda: None)()
        return compute_gradient(*arguments)

    monkeypatch.setattr(Problem, "compute_gradient", count_step)
    return hooks


def post_shape(api, path, **spec):
    file, form = write_cloud(make_test_clouds()[0], {}, "npy"), {"spec": json.dumps({"model": MODEL} | spec)}
    return api.post(path, files={"file": ("a.npy", file)}, data=form).raise_for_status().headers["location"]


def post_attack(api):
    return post_shape(api, "/attacks", attack={"name": "transfer", "steps": STEP_COUNT})  # a random attack


def run_all_tasks(runner):
    """Return the number of turns."""
    return sum(iter(runner.run_next_task, False))


def download_cloud(api, job_path):
    return api.get(f"{job_path}/adversarial.npy").raise_for_status().content


def test_attacks_take_turns_and_give_the_result_of_one_that_ran_alone(api, runner, step_hooks):
    alone = post_attack(api)
    assert run_all_tasks(runner) == 1
    first, second = post_attack(api), post_attack(api)
    assert run_all_tasks(runner) > 2
    assert download_cloud(api, first) == download_cloud(api, second) == download_cloud(api, alone)
    assert step_hooks.step_count == 3 * STEP_COUNT
    assert count_rows(runner.database, CheckpointRow) == 0


def test_attack_yields_to_a_prediction_at_the_end_of_its_slice(api, runner, step_hooks):
    attack, predictions = post_attack(api), []
    step_hooks.at[2] = lambda: predictions.append(post_shape(api, "/predictions"))
    assert runner.run_next_task()
    assert runner.run_next_task()
    assert api.get(predictions[0]).json()["status"] == "succeeded"
    assert api.get(attack).json()["progress"] == pytest.approx(2 / STEP_COUNT)


def test_stream_of_predictions_does_not_starve_an_attack(api, runner, step_hooks):
    post_attack(api)
    for _ in range(3):
        post_shape(api, "/predictions")
    assert runner.run_next_task()
    assert step_hooks.step_count == 0
    assert runner.run_next_task()
    assert step_hooks.step_count == 1


@pytest.mark.parametrize("resumed_profile", [None, "another device"])
def test_cancel_and_resume_keep_an_attacks_progress(api, runner, step_hooks, resumed_profile):
    job_path = post_attack(api)
    step_hooks.at[4] = lambda: api.post(f"{job_path}/cancel")
    assert run_all_tasks(runner) == 1
    assert api.get(job_path).json()["progress"] == pytest.approx(3 / STEP_COUNT)
    assert api.post(f"{job_path}/resume").json()["progress"] == pytest.approx(3 / STEP_COUNT)
    if resumed_profile:
        runner.worker = WorkerInfo("other", profile=resumed_profile)
    run_all_tasks(runner)
    assert step_hooks.step_count == 4 + STEP_COUNT - (0 if resumed_profile else 3)
    uninterrupted = post_attack(api)
    run_all_tasks(runner)
    assert download_cloud(api, job_path) == download_cloud(api, uninterrupted)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_cancel_is_noticed_within_one_iteration_of_a_defense(api, runner, monkeypatch):
    heartbeats, iteration_count, adam_step, enter = [], 0, Adam.step, LeaseHeartbeat.__enter__

    def cancel_in_first_iteration(*arguments):
        nonlocal iteration_count
        iteration_count += 1
        api.post(f"{job_path}/cancel")
        wait_until(lambda: heartbeats[0]._is_lost)
        return adam_step(*arguments)

    monkeypatch.setattr(LeaseHeartbeat, "__enter__", lambda self: heartbeats.append(self) or enter(self))
    monkeypatch.setattr(Adam, "step", cancel_in_first_iteration)
    attack = {"name": "pgd", "adaptive": True}
    job_path = post_shape(api, "/attacks", attack=attack, defenses=["onet-opt"])
    assert run_all_tasks(runner) == 1
    assert iteration_count == 1


@pytest.mark.parametrize(("device_type", "batch_sizes"), [("cpu", [32, 4]), ("cuda", [36])])
def test_audit_is_sized_for_the_device_that_starts_it(api, runner, device_type, batch_sizes):
    clouds = np.random.default_rng(0).normal(size=(36, 64, 3))
    np.savez(dataset := io.BytesIO(), points=clouds, labels=["chair"] * 36)
    api.post("/datasets", files={"file": ("set.npz", dataset.getvalue())})
    run_all_tasks(runner)
    runner.worker = WorkerInfo("worker", device_type)  # it still computes on the CPU
    spec = {"dataset": "set", "models": [MODEL], "attacks": ["noise"], "low_frequencies": []}
    job = api.post("/audits", json=spec | {"check_accuracy": False}).json()
    run_all_tasks(runner)
    assert api.get(f"/audits/{job['id']}").json()["result"]["cells"][0]["n"] == 36
    with runner.database.read() as session:
        specs = session.scalars(
            select(TaskRow.spec).filter_by(job_id=job["id"], run_index=1).order_by(TaskRow.id)
        )
        assert [len(spec["positions"]) for spec in specs] == batch_sizes


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_speed_excludes_startup_and_follows_recent_steps(database, monkeypatch):
    add_job(database)
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda: clock.now))
    meter = LeaseHeartbeat(database, claim_task(database), 60)

    def take_steps(step_count, step_seconds):
        for _ in range(step_count):
            clock.now += step_seconds
            meter.report_progress(meter.progress + 0.001)

    take_steps(1, 40)  # loading and compiling
    assert meter.estimate_task_seconds() is None
    take_steps(10, 0.03)
    assert meter.estimate_task_seconds() == pytest.approx(30)
    take_steps(400, 0.1)
    assert meter.estimate_task_seconds() == pytest.approx(100)
