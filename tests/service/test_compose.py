"""Without a Docker engine: compose resolves the file, and the commands that it names run natively."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import pointproof
from tests.factories import make_test_clouds
from tests.service.conftest import open_deployment
from tests.service.deployment import MODEL
from tests.service.servers import find_executable, wait_until

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "p@ss/argument", "POINTPROOF_API_KEY": "k" * 16}


def resolve_compose_file(directory, secrets):
    shutil.copy(ROOT / "docker-compose.yml", directory)
    (directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    command = [find_executable("docker-compose"), "--profile", "gpu", "config"]
    return subprocess.run(
        command, cwd=directory, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    process = resolve_compose_file(tmp_path_factory.mktemp("compose"), SECRETS)
    assert process.returncode == 0, process.stderr
    return yaml.safe_load(process.stdout)["services"]


def test_services_have_health_checks_and_only_api_is_published(services):
    assert set(services) == {"api", "worker", "gpu-worker", "postgres", "redis"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all("127.0.0.1" in str(port) for port in services["api"]["ports"])
    assert [name for name, service in services.items() if "profiles" in service] == ["gpu-worker"]


@pytest.mark.parametrize("missing_secret", SECRETS)
def test_secrets_have_no_default(tmp_path, missing_secret):
    process = resolve_compose_file(tmp_path, SECRETS | {missing_secret: ""})
    assert process.returncode != 0
    assert f"set {missing_secret} in .env" in process.stderr


def test_commands_and_health_checks_run_natively(services, request, postgres):
    environment = services["api"]["environment"] | services["worker"]["environment"]
    environment = {name: value for name, value in environment.items() if not name.endswith("_URL")}
    with open_deployment(request, "distributed", workers=0, api=False, **environment) as service:
        # Only the addresses differ.
        local_addresses = {
            "0.0.0.0": "127.0.0.1",
            "8000": service.port,
            "5432": postgres.port,
            "6379": service.redis.port,
        }

        def localize_command(command):
            return [
                re.sub("|".join(local_addresses), lambda match: str(local_addresses[match[0]]), argument)
                for argument in command
            ]

        def is_healthy(name):
            _, executable, *arguments = localize_command(services[name]["healthcheck"]["test"])
            venv_executable = shutil.which(executable, path=Path(sys.executable).parent)
            command = [venv_executable or find_executable(executable), *arguments]
            return subprocess.run(command, env=service.environment, capture_output=True).returncode == 0

        assert [is_healthy(name) for name in ("postgres", "redis", "api", "worker")] == [
            True,
            True,
            False,
            False,
        ]
        for name in "api", "worker":
            executable, *arguments = localize_command(services[name]["command"])
            assert executable == "pointproof"
            service.start_process(*arguments)
        wait_until(lambda: is_healthy("api"))
        with pointproof.Client(service.url, SECRETS["POINTPROOF_API_KEY"]) as client:
            assert (
                client.predict(make_test_clouds()[0], model=MODEL).wait(timeout=120).result.label == "chair"
            )
        assert is_healthy("worker")
        assert service.http.get("/attacks").status_code == 401
