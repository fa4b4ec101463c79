"""Migration 0003, on the databases that version 0.1.0 wrote."""

from sqlalchemy import select

from pointproof.store.database import Database
from pointproof.store.tables import TaskRow
from tests.release.conftest import release  # noqa: F401


def test_stored_audits_are_listed_with_their_verdicts_and_tasks_get_their_runs(release):  # noqa: F811
    verdicts = {}
    for job in release.api.get("/audits").json()["items"]:
        verdict = release.responses[f"/audits/{job['id']}"]["result"]["verdict"]
        verdicts[job["id"]] = job["verdict"], verdict and job["status"] == "succeeded" and verdict["outcome"]
    assert all(listed == (stored or None) for listed, stored in verdicts.values())
    assert len({listed for listed, _ in verdicts.values()}) > 1
    assert release.api.get("/usage").json()["stored_bytes"] > 0
    database = Database(release.settings)
    with database.read() as session:
        for task in session.scalars(select(TaskRow)):
            assert task.run_index == (
                None if task.spec["action"] in ("check", "summarize") else task.spec["run"]
            )
    database.engine.dispose()
