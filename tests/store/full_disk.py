"""Delete jobs from a SQLite database on a file system that is really full. It needs Linux's user namespaces:

unshare -rm sh -c 'mount -t tmpfs -o size=100m tmpfs /mnt && python -m tests.store.full_disk /mnt'
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from sqlalchemy import text

from pointproof.settings import Settings
from pointproof.store.database import open_database
from pointproof.store.tables import BlobRow, JobRow
from tests.store.factories import add_job, count_rows, delete_job


def fill_disk(directory, free_bytes):
    with suppress(OSError), (directory / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    os.truncate(directory / "filler", (directory / "filler").stat().st_size - free_bytes)


def main(directory):
    database = open_database(Settings(home=directory))
    job_ids = [add_job(database, blob_contents=[os.urandom(2**23), os.urandom(99)]) for _ in range(2)]
    database.allocate_reserve()
    # With a little room, the job's rows are deleted as usual, and only its blobs need the reserve.
    for job_id, free_bytes in zip(job_ids, (2**20, 0), strict=True):
        # An idle service has an empty log, which any transaction must then grow.
        database.engine.raw_connection().execute("PRAGMA wal_checkpoint(TRUNCATE)")
        fill_disk(directory, free_bytes)
        delete_job(database, job_id)
    with database.read() as session:
        assert session.scalar(text("PRAGMA integrity_check")) == "ok"
    assert count_rows(database, JobRow) == count_rows(database, BlobRow) == 0
    print("Both jobs were deleted.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
