import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pointproof.workers.sweeper import start_sweeper
from sqlalchemy import select, update
from sqlalchemy.exc import DBAPIError

from pointproof.store import jobs, tasks
from pointproof.store.database import Database
from pointproof.store.tables import BlobRow, JobRow, get_utc_now
from tests.service.servers import wait_until
from tests.store.factories import add_job, claim_task, complete_task, count_rows


def test_concurrent_workers_claim_each_task_once(database):
    add_job(database, "audit", stages=[0] * 60)

    def claim_all(worker):
        return [claim.task_id for claim in iter(lambda: claim_task(database, worker, 60), None)]

    with ThreadPoolExecutor() as pool:
        claimed = [task for task_ids in pool.map(claim_all, "abcd") for task in task_ids]
    assert len(claimed) == len(set(claimed)) == 60


def test_predictions_have_priority_and_stages_run_in_order(database):
    audit, prediction = add_job(database, "audit", stages=[0, 1]), add_job(database, "prediction")
    first, second, third = (claim_task(database, "w", 60) for _ in range(3))
    assert (first.job_id, second.job_id, third) == (prediction, audit, None)
    complete_task(database, second)
    assert claim_task(database, "w", 60).task.stage == 1


def test_worker_with_an_expired_lease_cannot_write(database):
    add_job(database)
    stale = claim_task(database, "slow", -1)
    tasks.requeue_expired_tasks(database)
    fresh = claim_task(database, "quick", 60)
    tasks.requeue_expired_tasks(database)
    with database.write() as session:
        assert not tasks.renew_lease(session, stale, 60, 0)
    with pytest.raises(tasks.LeaseLostError):
        complete_task(database, stale)
    complete_task(database, fresh)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
@pytest.mark.parametrize("frozen_in", ["renewal", "commit"])
def test_locks_of_a_frozen_worker_block_neither_sweeps_nor_claims(database, frozen_in):
    frozen_job_id = add_job(database, stages=[0, 0])
    claim = claim_task(database, "frozen", -1)
    other_job_id = add_job(database)
    with database.write() as session:
        if frozen_in == "renewal":
            tasks.renew_lease(session, claim, 60, 0)
        else:
            tasks.lock_job_if_leased(session, claim)
        # If either call waited for a lock, it would return only after Postgres had aborted this transaction.
        tasks.requeue_expired_tasks(database)
        job_ids = [other.job_id for other in iter(lambda: claim_task(database, "healthy", 60), None)]
    assert job_ids == ([other_job_id, frozen_job_id] if frozen_in == "renewal" else [other_job_id])


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_postgres_releases_a_frozen_clients_locks_after_one_lease(settings, database):
    job_id = add_job(database)
    frozen_database = Database(settings.model_copy(update={"lease_seconds": 0.5}))

    def freeze_with_lock():
        with frozen_database.write() as session:
            jobs.lock_job(session, job_id)
            wait_until(lambda: claim_task(database, "healthy", 60))

    with pytest.raises(DBAPIError) as error:
        freeze_with_lock()
    assert error.value.connection_invalidated  # which the runner treats as transient


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_sweep_releases_the_locks_of_a_client_that_froze_within_a_statement(settings, database):
    add_job(database)
    frozen_database = Database(settings.model_copy(update={"lease_seconds": 0.3}))
    connection = frozen_database.engine.raw_connection()
    connection.detach()
    # A statement that lacks its final Sync message, as when a client stops while it sends a checkpoint.
    protocol = connection.dbapi_connection.pgconn
    protocol.exec_(b"BEGIN; SET LOCAL idle_in_transaction_session_timeout = 300; UPDATE jobs SET error = ''")
    protocol.enter_pipeline_mode()
    protocol.send_query_params(b"SELECT 1", None)
    protocol.send_flush_request()
    protocol.flush()
    time.sleep(0.6)
    database.terminate_stalled_writers()  # its lease is longer
    assert claim_task(database) is None
    frozen_database.terminate_stalled_writers()
    assert wait_until(lambda: claim_task(database), timeout=10)
    protocol.finish()
    frozen_database.engine.dispose()


def test_resume_resets_the_crash_count(database):
    job_id = add_job(database)
    for _ in range(2):
        attempt_count = 0
        while claim_task(database, "w", 60):
            tasks.requeue_worker_tasks(database, "w", crashed=True)
            attempt_count += 1
        assert attempt_count == 3
        with database.write() as session:
            jobs.resume_job(session, jobs.lock_job(session, job_id))


@pytest.mark.parametrize("keep_days", [None, 7])
def test_jobs_expire_only_with_keep_days(database, settings, keep_days):
    old, model, recent = (
        add_job(database, kind, blob_contents=[kind.encode()]) for kind in ("attack", "model", "audit")
    )
    while claim := claim_task(database, "w", 60):
        complete_task(database, claim)
    queued = add_job(database)
    with database.write() as session:
        expired_time = get_utc_now() - timedelta(days=8)
        session.execute(update(JobRow).values(created_at=expired_time))
        session.execute(update(JobRow).where(JobRow.id.in_([old, model])).values(ended_at=expired_time))
    stop_event, sweeps = threading.Event(), []
    start_sweeper(
        database, settings.model_copy(update={"keep_days": keep_days}), stop_event, lambda: sweeps.append(1)
    )
    try:
        wait_until(lambda: count_rows(database, BlobRow) == 2 if keep_days else len(sweeps) > 1)
    finally:
        stop_event.set()
    with database.read() as session:
        assert set(session.scalars(select(JobRow.id))) == {model, recent, queued, *[old] * (not keep_days)}
