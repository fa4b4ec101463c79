"""What the service adds to the library's time. It starts its own Postgres and Redis, as the tests do."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pointproof
from benchmarks.speed.harness import Setup, measure_milliseconds
from benchmarks.tables import Row
from pointproof.runtime import configure_process
from pointproof.shapes.read import read_shape
from pointproof.shapes.write import write_mesh
from pointproof.specs.attacks import ATTACKS
from pointproof.specs.defenses import DEFENSES
from tests.factories import write_test_dataset
from tests.service.deployment import Deployment
from tests.service.servers import Postgres

_MODEL = "pointnet-modelnet40"
_SEEDS = count()  # a new cloud each time, so that nothing about it is cached


@contextmanager
def _start_deployment(threads: int, workers: int) -> Iterator[Deployment]:
    postgres = Postgres()
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            closing(
                Deployment(Path(directory), postgres, workers, POINTPROOF_THREADS=str(threads))
            ) as service,
        ):
            yield service
    finally:
        postgres.remove()


def _attack_in_library(service: Deployment, file: Path, spec: dict[str, Any]) -> None:
    with file.open("rb") as stream:
        pointproof.attack(points=[read_shape(stream, file.name)], seed=next(_SEEDS), **spec)


def _attack_over_http(service: Deployment, file: Path, spec: dict[str, Any]) -> None:
    form = {"spec": json.dumps(spec | {"seed": next(_SEEDS)})}
    response = service.http.post("/attacks", files={"file": (file.name, file.read_bytes())}, data=form)
    assert (
        service.http.get(response.headers["location"], params={"wait": 100}).json()["status"] == "succeeded"
    )


def _attack_with_client(service: Deployment, file: Path, spec: dict[str, Any]) -> None:
    service.client.attack(file, seed=next(_SEEDS), **spec).wait()


def _attack_with_cli(service: Deployment, file: Path, spec: dict[str, Any]) -> None:
    (spec_path := service.directory / "spec.json").write_text(json.dumps(spec))
    service.run_command(
        "attack", file, "--spec", spec_path, "--seed", next(_SEEDS), "--url", service.url
    ).check_returncode()


def compare_interfaces(setup: Setup) -> Iterator[Row]:
    """One warm job on PointNet from a file to its result, through Celery, in ms. Attacks take 20 steps."""
    configure_process(setup.threads)
    overrides = {"steps": 20, "restarts": 1}
    specs = {
        name: {
            "attack": {"name": name} | {key: overrides[key] for key in overrides if key in spec.model_fields}
        }
        for name, spec in ATTACKS.items()
        if name != "auto"
    } | {f"noise with {name}": {"attack": "noise", "defenses": [name]} for name in DEFENSES}
    interfaces = {
        "library": _attack_in_library,
        "HTTP": _attack_over_http,
        "client": _attack_with_client,
        "CLI": _attack_with_cli,
    }
    with _start_deployment(setup.threads, 1) as service:
        (file := service.directory / "shape.ply").write_bytes(write_mesh(setup.load_shapes(1)[0]))
        for name, spec in specs.items():
            jobs = {
                interface: partial(run, service, file, spec | {"model": _MODEL})
                for interface, run in interfaces.items()
            }
            jobs["HTTP"]()  # or the worker's start would be timed with the library
            times = {
                interface: measure_milliseconds(job, interface == "library", 0.5)
                for interface, job in jobs.items()
            }
            yield {"job": name} | times
    for name, arguments in {
        "import": ["-c", "import pointproof"],
        "--help": ["-m", "pointproof", "--help"],
    }.items():
        time = measure_milliseconds(partial(subprocess.check_output, [sys.executable, *arguments]))
        yield {"job": name} | dict.fromkeys(interfaces) | {"library" if name == "import" else "CLI": time}


def compare_worker_counts(setup: Setup) -> Iterator[Row]:
    """An audit of up to 64 shapes by 100 steps of PGD on PointNet, with one thread for each worker."""
    configure_process(1)
    options = {
        "attacks": [{"name": "pgd", "steps": 100}],
        "limit": 64,
        "low_frequencies": [],
        "batch_size": 8,
    }
    warm_up = options | {"attacks": [{"name": "pgd", "steps": 1}]}

    def measure_throughput(name: str, audit: Any) -> Row:
        shapes = audit(**warm_up).shapes
        return {
            "through": name,
            "shapes a second": 1000 * shapes / measure_milliseconds(partial(audit, **options), False),
        }

    with tempfile.TemporaryDirectory() as directory:
        data = setup.data or write_test_dataset(Path(directory))
        yield measure_throughput("the library", partial(pointproof.audit, _MODEL, data))
        for worker_count in 1, 2:
            with _start_deployment(1, worker_count) as service:
                name = service.client.add_dataset(data).wait().result.name
                post = partial(service.client.audit, name, _MODEL)
                yield measure_throughput(
                    f"Celery × {worker_count}", lambda post=post, **spec: post(**spec).wait().result
                )
