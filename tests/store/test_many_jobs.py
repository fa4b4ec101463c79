"""With 100,000 jobs stored, no request reads more than a few of them. Cost is counted, not timed."""

from contextlib import contextmanager

from pointproof.workers.runner import Runner
from sqlalchemy import event, text

from pointproof.store import blobs, deletion, tasks
from tests.store.factories import claim_task
from tests.store.local import create_test_client, post_attack

JOB_COUNT = 100_000
SERIES_CTE = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {JOB_COUNT})"
COPIED_COLUMNS = "owner, kind, status, request_sha256, spec, warnings, created_at, ended_at"
COPY_STATEMENTS = [
    f"{SERIES_CTE} INSERT INTO jobs (id, plan, {COPIED_COLUMNS}) "
    f"SELECT 'copy-' || i, '{{}}', {COPIED_COLUMNS} FROM n, jobs",
    """INSERT INTO tasks (job_id, status, stage, step, cost, progress, crashes)
    SELECT id, 'done', 0, '{}', 1, 1, 0 FROM jobs WHERE id LIKE 'copy-%'""",
]
ROWS_READ_QUERY = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables"


@contextmanager
def measure_statement_costs(database):
    """Collect each statement's cost: rows read in Postgres, and hundreds of instructions in SQLite."""
    costs = []

    def count_rows_read(cursor):
        return cursor.connection.execute(ROWS_READ_QUERY).fetchone()[0]

    def increment_cost():
        costs[-1] += 1

    def before_execute(connection, cursor, *_):
        if database.engine.name == "sqlite":
            cursor.connection.set_progress_handler(increment_cost, 100)
        costs.append(0 if database.engine.name == "sqlite" else -count_rows_read(cursor))

    def after_execute(connection, cursor, *_):
        costs[-1] += 0 if database.engine.name == "sqlite" else count_rows_read(cursor)

    event.listen(database.engine, "before_cursor_execute", before_execute)
    event.listen(database.engine, "after_cursor_execute", after_execute)
    yield costs


def test_requests_and_the_queue_scan_a_bounded_number_of_rows(settings, database, chair_file):
    api = create_test_client(settings, database)
    job_path = post_attack(api, chair_file.read_bytes()).headers["location"]
    Runner(settings, "worker").run_next_task()
    with database.write() as session:
        for statement in [
            *COPY_STATEMENTS,
            *["ANALYZE"] * bool(settings.database_url),
        ]:  # as autovacuum would
            session.execute(text(statement))

    with measure_statement_costs(database) as costs:
        queries = ["", f"?cursor={JOB_COUNT // 2}", "?status=succeeded", "?status=failed", "?status=queued"]
        assert [len(api.get(f"/attacks{query}").json()["items"]) for query in queries] == [50, 50, 50, 0, 0]
        assert api.get("/audits").json()["items"] == []
        assert api.get(job_path).json()["status"] == "succeeded"
        new_job_path = post_attack(api, chair_file.read_bytes()).headers["location"]
        assert api.get(new_job_path, params={"wait": 0.05}).json()["status"] == "queued"
        assert claim_task(database)
        tasks.requeue_expired_tasks(database)
        deletion.delete_expired_jobs(database, 7)
        assert api.delete(new_job_path).status_code == 204
        blobs.collect_garbage(database)
        assert max(costs) < 500

        api.get("/metrics")  # a positive control, which scans every job
        assert max(costs) > 5000
