"""The order in which workers take tasks. The clock is simulated, so no test waits."""

from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from pointproof.store import checkpoints, jobs, progress, scheduler, tasks, workers
from pointproof.store.tables import JobRow, OwnerRow, TaskRow, get_utc_now
from pointproof.store.workers import WorkerInfo
from tests.store.factories import add_job, claim_task, complete_task

CPU_WORKER, GPU_WORKER = WorkerInfo("cpu-worker", "cpu", "x4"), WorkerInfo("gpu-worker", "cuda", "H100")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=get_utc_now() + timedelta(hours=1))
    monkeypatch.setattr(scheduler, "get_utc_now", lambda: clock.now)
    return clock


def simulate_worker(database, clock, task_seconds, total_seconds):
    """Execute tasks of `task_seconds[job_id]` each, and return the seconds that each job got."""
    seconds_by_job = Counter()
    while seconds_by_job.total() < total_seconds:
        claim = claim_task(database)
        clock.now += timedelta(seconds=task_seconds[claim.job_id])
        complete_task(database, claim, task_seconds[claim.job_id])
        seconds_by_job[claim.job_id] += task_seconds[claim.job_id]
    return seconds_by_job


def register_workers(database, *worker_infos, lease_seconds=60):
    with database.write() as session:
        for worker in worker_infos:
            workers.register_worker(session, worker, lease_seconds)


def inspect_job(database, function, job_id):
    with database.read() as session:
        return function(session, session.scalar(select(JobRow).filter_by(id=job_id)))


@pytest.mark.parametrize("owner", ["ada", "bob"])
def test_small_audit_does_not_wait_for_a_large_one(database, clock, owner):
    large = add_job(database, "audit", stages=[0] * 400, owner="ada")
    simulate_worker(database, clock, {large: 2}, 6)
    small = add_job(database, "audit", stages=[0, 1, 2], owner=owner)
    assert simulate_worker(database, clock, {large: 2, small: 0.25}, 0.75) == {small: 0.75}


def test_owners_get_equal_time_whatever_their_job_count_and_task_length(database, clock):
    ada_jobs = [add_job(database, "audit", stages=[0] * 20, owner="ada") for _ in range(3)]
    bob_job = add_job(database, "audit", stages=[0] * 40, owner="bob")
    seconds = simulate_worker(database, clock, dict.fromkeys(ada_jobs, 2) | {bob_job: 0.5}, 24)
    assert seconds[bob_job] == pytest.approx(12, abs=2)
    assert [seconds[job_id] for job_id in ada_jobs] == pytest.approx([4, 4, 4], abs=2)


def test_workers_are_divided_between_owners_and_then_between_jobs(database):
    first, second = (add_job(database, "audit", stages=[0] * 9, owner="ada") for _ in range(2))
    other = add_job(database, "audit", stages=[0] * 9, owner="bob")
    assert Counter(claim_task(database).job_id for _ in range(8)) == {first: 2, second: 2, other: 4}


def test_prediction_order(database):
    attack, prediction = add_job(database, stages=[0, 0]), add_job(database, "prediction")
    assert claim_task(database, predictions="last").job_id == attack
    assert claim_task(database, predictions="only").job_id == prediction
    assert claim_task(database, predictions="only") is None


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_frozen_workers_lock_on_an_owner_blocks_no_other_commit(database):
    job_ids = [add_job(database), add_job(database)]
    claims = [claim_task(database) for _ in job_ids]
    with database.write() as session:
        tasks.complete_task(session, tasks.lock_job_if_leased(session, claims[0]), claims[0], 1)
        assert session.get(OwnerRow, "local").virtual_time
        complete_task(database, claims[1], 1)  # waiting would outlast this transaction's timeout


def test_audit_goes_to_a_gpu_and_stays_there_while_one_is_alive(database):
    register_workers(database, CPU_WORKER, GPU_WORKER)
    audit, attack = add_job(database, "audit", stages=[0, 0]), add_job(database)
    assert tasks.claim_task(database, CPU_WORKER, 60).job_id == attack
    assert tasks.claim_task(database, CPU_WORKER, 60) is None
    assert tasks.claim_task(database, GPU_WORKER, 60).job_id == audit
    assert tasks.claim_task(database, CPU_WORKER, 60) is None
    register_workers(database, GPU_WORKER, lease_seconds=-1)
    assert tasks.claim_task(database, CPU_WORKER, 60).job_id == audit


def test_audit_that_started_on_a_cpu_stays_there(database):
    register_workers(database, CPU_WORKER)
    add_job(database, "audit", stages=[0, 0])
    assert tasks.claim_task(database, CPU_WORKER, 60)
    register_workers(database, GPU_WORKER)
    assert tasks.claim_task(database, GPU_WORKER, 60) is None
    assert tasks.claim_task(database, CPU_WORKER, 60)


def test_checkpoint_waits_for_a_live_worker_of_its_profile(database):
    register_workers(database, CPU_WORKER, GPU_WORKER)
    add_job(database)
    claim = tasks.claim_task(database, GPU_WORKER, 60)
    with database.write() as session:
        checkpoints.save_checkpoint(session, claim.task_id, GPU_WORKER.profile, 0.4, b"journal")
    tasks.requeue_worker_tasks(database, GPU_WORKER.name, crashed=True)
    assert tasks.claim_task(database, CPU_WORKER, 60) is None
    assert tasks.claim_task(database, GPU_WORKER, 60).progress == 0.4
    tasks.requeue_worker_tasks(database, GPU_WORKER.name, crashed=False)  # it was shut down
    assert tasks.claim_task(database, CPU_WORKER, 60)
    with database.read() as session:
        assert checkpoints.find_checkpoint(session, claim.task_id, CPU_WORKER.profile) is None


def test_repeated_crashes_halve_the_batch_before_the_job_fails(database):
    job_id, max_batch_sizes = add_job(database, "audit", stages=[0, 1], batch_size=12), []
    while claim := claim_task(database):
        max_batch_sizes.append(claim.max_batch_size)
        tasks.requeue_worker_tasks(database, "worker", crashed=True)
    assert max_batch_sizes == [None, None, 6, 3, 2, 1]
    assert "6 times" in inspect_job(database, lambda session, job: job.error, job_id)
    with database.read() as session:  # the run's other task does not repeat the crashes
        assert session.scalars(select(TaskRow.max_batch_size)).all() == [1, 1]


def test_crashes_between_checkpoints_neither_shrink_nor_fail_a_task(database):
    add_job(database, "audit", batch_size=12)
    for _ in range(5):
        claim = claim_task(database)
        assert claim.max_batch_size is None
        with database.write() as session:
            tasks.record_work(session, tasks.lock_job_if_leased(session, claim), claim, 2)
        tasks.requeue_worker_tasks(database, "worker", crashed=True)


def test_waiting_job_says_what_it_waits_for(database):
    def describe_wait(job_id):
        return inspect_job(database, progress.describe_wait, job_id)

    running = add_job(database, "audit", owner="ada")
    assert describe_wait(running) == "a worker to start: none is running"
    register_workers(database, CPU_WORKER)
    assert describe_wait(running) == "a worker"
    claim_task(database)
    own, foreign = add_job(database, owner="ada"), add_job(database, owner="bob")
    assert describe_wait(running) is None
    assert describe_wait(own) == f"its turn on a worker, after your audit {running}"
    assert describe_wait(foreign) == "its turn on a worker, after other owners' jobs"
    with database.write() as session:
        jobs.stop_job(session, jobs.lock_job(session, own), "canceled")
    assert describe_wait(own) is None


def test_time_estimate_follows_each_runs_measured_speed(database):
    job_id = add_job(database, "audit", stages=[0] + [2] * 10)
    with database.write() as session:
        session.execute(update(TaskRow).filter_by(stage=2).values(run_index=1, cost=1000))

    def estimate_seconds_left():
        return inspect_job(database, progress.estimate_seconds_left, job_id)

    complete_task(database, claim_task(database), 5)  # extrapolating the clean run would give 14 hours
    claim = claim_task(database)
    assert estimate_seconds_left() is None
    with database.write() as session:
        tasks.renew_lease(session, claim, 60, progress=0.5, estimated_seconds=4)
    assert estimate_seconds_left() == pytest.approx(9.5 * 4)
    complete_task(database, claim, 30)  # it compiled kernels
    complete_task(database, claim_task(database), 3)
    assert estimate_seconds_left() == pytest.approx(8 * 3)
    assert all(claim_task(database) for _ in range(2))
    assert estimate_seconds_left() == pytest.approx(8 * 3 / 2)
    add_job(database, owner="bob")
    assert claim_task(database)
    assert estimate_seconds_left() == pytest.approx(8 * 3 / 1.5)
