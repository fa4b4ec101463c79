import shutil
import subprocess
import sys
from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import insert, inspect, select, text

from pointproof.errors import PointproofError
from pointproof.store import catalog, checkpoints, keys, workers
from pointproof.store import database as database_module
from pointproof.store.database import open_database
from pointproof.store.tables import Base, CloudRow, JobRow, ScoreRow, ShapeRow, TaskRow
from tests.store.factories import add_job, count_rows, delete_job

# On SQLite this rebuilds the table that most others refer to.
MIGRATION_TEMPLATE = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", {head!r}

def upgrade():
    with op.batch_alter_table("jobs") as jobs:
        jobs.add_column(sa.Column("note", sa.String()))
        jobs.alter_column("request_sha256", nullable=True)
    {last_statement}
"""


@pytest.fixture
def populated_job_id(database):
    """A row in every table."""
    job_id = add_job(database, "dataset", blob_contents=[b"bytes"])
    key = {"job_id": job_id, "position": 0}
    with database.write() as session:
        keys.create_key(session, "ada")
        catalog.publish_version(session, session.scalar(select(JobRow)), "set")
        checkpoints.save_checkpoint(session, session.scalar(select(TaskRow.id)), "", 0.5, b"journal")
        workers.register_worker(session, workers.WorkerInfo("worker"), 60)
        session.execute(insert(ShapeRow).values(**key, name="a"))
        session.execute(insert(CloudRow).values(**key, run=0, sample={}))
        session.execute(insert(ScoreRow).values(**key, run=0, evaluation_index=0, model="m", evaluation={}))
    assert all(load_all_rows(database).values())
    return job_id


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    def write_migration(last_statement=""):
        directory = shutil.copytree(str(files("pointproof.migrations")), tmp_path / "migrations")
        script = MIGRATION_TEMPLATE.format(
            head=ScriptDirectory(directory).get_current_head(), last_statement=last_statement
        )
        (directory / "versions" / "next.py").write_text(script)
        monkeypatch.setattr(database_module, "files", lambda _: directory)

    return write_migration


def load_all_rows(database):
    with database.read() as session:
        return {table.name: session.execute(select(table)).all() for table in Base.metadata.sorted_tables}


def has_note_column(database):
    return "note" in [column["name"] for column in inspect(database.engine).get_columns("jobs")]


def test_migrations_match_the_declared_schema(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_schema_revision_is_the_latest_migration(database):
    assert database.is_current()


def test_upgrade_keeps_every_row_and_cascade(database, populated_job_id, add_migration):
    expected_rows = load_all_rows(database)
    add_migration()
    database.migrate()
    assert has_note_column(database)
    assert load_all_rows(database) == expected_rows
    delete_job(database, populated_job_id)
    assert count_rows(database, TaskRow) == count_rows(database, ScoreRow) == 0


def test_failed_upgrade_is_rolled_back(database, populated_job_id, add_migration):
    expected_rows = load_all_rows(database)
    add_migration("raise ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        database.migrate()
    assert not has_note_column(database)
    assert load_all_rows(database) == expected_rows


def test_newer_schema_is_rejected(settings, database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    with pytest.raises(PointproofError, match="written by a newer Pointproof"):
        open_database(settings)


def test_concurrent_processes_migrate_safely(settings):
    script = """
import alembic.command, psycopg
from pointproof.settings import Settings
from pointproof.store.database import open_database
print(flush=True)
open_database(Settings.model_validate_json(input()))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(settings.model_dump_json(), file=process.stdin, flush=True)
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0]
