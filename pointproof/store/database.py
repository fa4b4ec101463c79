"""Connections, transactions and migrations, with the same semantics on SQLite and Postgres."""

import random
import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from pointproof.errors import PointproofError
from pointproof.settings import Settings
from pointproof.store.tables import SCHEMA_REVISION, Base

_MIGRATION_LOCK_KEY = 0x706F696E74
# Room for the largest transaction's pages to move from SQLite's log to its file, and for the log itself.
_RESERVE_BYTES = 2**25
_TERMINATE_STALLED_WRITERS = text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'pointproof'
    AND state = 'active' AND backend_xid IS NOT NULL AND wait_event IN ('ClientRead', 'ClientWrite')
    AND state_change < now() - :milliseconds * interval '1 millisecond'
""")


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(
            settings.database_url or URL.create("sqlite", database=str(settings.home / "pointproof.db"))
        )
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._reserve_path = Path(f"{url.database}.reserve") if self._is_sqlite else None
        self._lease_milliseconds = int(1000 * settings.lease_seconds)
        self._reserve_lock = threading.Lock()
        self._write_lock: AbstractContextManager[object] = nullcontext()
        if self._is_sqlite:
            settings.home.mkdir(0o700, parents=True, exist_ok=True)
            self.engine = create_engine(
                url,
                connect_args={"timeout": 120, "isolation_level": None},
                max_overflow=-1,
                hide_parameters=True,
            )
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
            self._write_lock = (
                threading.Lock()
            )  # threads queue here; SQLite's busy handler sleeps and retries
        else:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={"connect_timeout": 5, "application_name": "pointproof"},
                pool_size=10,
                pool_pre_ping=True,
                hide_parameters=True,
            )
        self._write_engine = self.engine.execution_options(writes=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self, overwrite_freed_pages: bool = True) -> Iterator[Session]:
        """Open a transaction, which is committed unless the block raises.

        Postgres aborts it after `lease_seconds` of inactivity, so a frozen client cannot keep its locks.
        Without `overwrite_freed_pages`, SQLite needs no room in its log for the blobs that are deleted.
        """
        with (
            self._write_lock,
            Session(self._write_engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            if self._is_sqlite:
                session.execute(text(f"PRAGMA secure_delete = {'ON' if overwrite_freed_pages else 'FAST'}"))
            else:
                session.execute(
                    text(f"SET LOCAL idle_in_transaction_session_timeout = {self._lease_milliseconds}")
                )
            yield session

    def terminate_stalled_writers(self) -> None:
        """Disconnect clients that froze within a statement a lease ago: their transactions are not idle."""
        if not self._is_sqlite:
            with self.read() as session:
                session.execute(_TERMINATE_STALLED_WRITERS, {"milliseconds": self._lease_milliseconds})

    def allocate_reserve(self) -> None:
        """Set disk space aside for `release_reserve`, as far as it is free. Only SQLite needs it."""
        if self._reserve_path is None:
            return
        with self._reserve_lock, suppress(OSError), self._reserve_path.open("ab") as file:
            # Half of the free space stays for the log, without which no transaction can commit.
            free_bytes = shutil.disk_usage(self._reserve_path).free
            if (missing_bytes := min(_RESERVE_BYTES - file.tell(), (free_bytes - file.tell()) // 2)) > 0:
                file.write(random.randbytes(missing_bytes))  # a file system may not store zeros

    @contextmanager
    def release_reserve(self) -> Iterator[None]:
        """Free the reserved space for the block: even a deletion must first grow SQLite's log."""
        if self._reserve_path is None:
            yield
            return
        with self._reserve_lock:
            self._reserve_path.unlink(missing_ok=True)
            yield
        self.allocate_reserve()

    def migrate(self, revision: str = "head") -> None:
        """Upgrade the schema in one transaction. Concurrent calls from any process are serialized."""
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", str(files("pointproof.migrations")).replace("%", "%%"))
        try:
            with self._lock_for_migration() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, revision)
        except CommandError as error:
            raise PointproofError(
                f"the database was written by a newer Pointproof: upgrade this installation ({error})"
            ) from None

    @contextmanager
    def _lock_for_migration(self) -> Iterator[Connection]:
        if not self._is_sqlite:
            with self.engine.begin() as connection:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK_KEY})
                yield connection
            return
        with FileLock(f"{self.engine.url.database}.lock"), self._write_engine.connect() as connection:
            connection.detach()
            # With foreign keys enabled, rebuilding a table would cascade-delete the rows that reference it.
            connection.connection.cursor().executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF"
            )
            with connection.begin():
                yield connection

    def is_current(self) -> bool:
        """Return whether `migrate` has nothing to do. This avoids importing Alembic at every start."""
        with self.engine.connect() as connection:
            # A restored backup may have the latest schema but a rollback journal.
            if self._is_sqlite and connection.scalar(text("PRAGMA journal_mode")) != "wal":
                return False
            return (
                inspect(connection).has_table("alembic_version")
                and connection.scalar(text("SELECT version_num FROM alembic_version")) == SCHEMA_REVISION
            )


def open_database(settings: Settings) -> Database:
    """Connect to the database, and create or upgrade its schema if necessary."""
    database = Database(settings)
    if not database.is_current():
        database.migrate()
    return database


def build_upsert(session: Session, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT in the session's dialect, which accepts an ON CONFLICT clause."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


def is_disk_full_error(error: DBAPIError) -> bool:
    return (
        getattr(error.orig, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(error.orig, "sqlstate", None) == "53100"
    )


def _configure_sqlite(connection: Any, connection_record: object) -> None:
    connection.executescript("PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 67108864")


def _begin_sqlite(connection: Connection) -> None:
    # Upgrading a read transaction fails with SQLITE_BUSY_SNAPSHOT after any other write, so lock at BEGIN.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
