import pytest

from pointproof.settings import Settings
from pointproof.store.database import open_database
from tests.service.conftest import postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path):
    """The settings of an empty database of each kind."""
    url = request.getfixturevalue("postgres").create_schema() if request.param == "postgres" else None
    return Settings(home=tmp_path, database_url=url)


@pytest.fixture
def database(settings):
    database = open_database(settings)
    yield database
    database.engine.dispose()
