import json
import lzma
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pointproof.settings import Settings
from pointproof.store.database import open_database
from tests.service.conftest import postgres  # noqa: F401
from tests.service.servers import find_executable
from tests.store.local import create_test_client

DATA_DIRECTORY = Path(__file__).with_name("data")


def read_compressed(name):
    return lzma.decompress((DATA_DIRECTORY / name).read_bytes())


@pytest.fixture(params=["sqlite", "postgres"])
def release(request, tmp_path):
    """A database written by version 0.1.0 and migrated, with its manifest and an authenticated API client."""
    dump, database_url = read_compressed(f"{request.param}.dump.xz"), None
    if request.param == "sqlite":
        (tmp_path / "pointproof.db").write_bytes(dump)
    else:
        database_url = request.getfixturevalue("postgres").create_database()
        command = [find_executable("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", database_url]
        subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)
    manifest = json.loads(read_compressed(f"{request.param}.json.xz"))
    settings = Settings(home=tmp_path, database_url=database_url)
    database = open_database(settings)
    api = create_test_client(settings, database)
    api.headers["Authorization"] = f"Bearer {manifest['api_key']}"
    yield SimpleNamespace(settings=settings, api=api, **manifest)
    database.engine.dispose()
