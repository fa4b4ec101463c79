import os
import shutil
import tomllib
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.service.deployment import PLUGIN, Deployment
from tests.service.servers import Postgres

DEPLOYMENT_KINDS = ["embedded", "distributed"]


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


def _install_entry_points(directory, entry_points):
    """Write package metadata with `entry_points` to `directory`, and return a PYTHONPATH that has it."""
    (metadata_directory := directory / "example-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: example\nVersion: 1\n")
    lines = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in entry_points.items()
    ]
    (metadata_directory / "entry_points.txt").write_text("".join(lines))
    return os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def plugin_path(tmp_path_factory):
    """A PYTHONPATH on which the example plug-in is installed."""
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    return os.pathsep.join(
        [str(PLUGIN), _install_entry_points(tmp_path_factory.mktemp("site"), project["entry-points"])]
    )


@pytest.fixture(scope="session")
def fault_plugin_path(tmp_path_factory):
    return install_fault_plugin(tmp_path_factory.mktemp("site"))


def install_fault_plugin(directory):
    """Return a PYTHONPATH on which the attack `fault-injection` is installed."""
    shutil.copy(Path(__file__).with_name("fault_injection.py"), directory)
    return _install_entry_points(
        directory, {"pointproof.attacks": {"fault-injection": "fault_injection:FaultInjectionAttack"}}
    )


def open_deployment(request, kind, **options):
    """Return a context manager for a deployment, which a fixture of any scope can enter."""
    postgres = request.getfixturevalue("postgres") if kind == "distributed" else None
    return closing(Deployment(request.getfixturevalue("tmp_path_factory").mktemp(kind), postgres, **options))


@pytest.fixture(scope="session", params=DEPLOYMENT_KINDS)
def service(request, plugin_path):
    """Each test that uses this fixture runs against both deployments."""
    with open_deployment(request, request.param, PYTHONPATH=plugin_path) as deployment:
        yield deployment


@pytest.fixture
def deploy(request, tmp_path):
    """A factory for a deployment that lasts for one test."""
    with ExitStack() as stack:

        def start_deployment(kind="embedded", **options):
            postgres = request.getfixturevalue("postgres") if kind == "distributed" else None
            return stack.enter_context(closing(Deployment(tmp_path, postgres, **options)))

        yield start_deployment
