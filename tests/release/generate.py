"""Writes `data/` with version 0.1.0 (commit f8abd67). It does not run on later versions.

    cd CHECKOUT_OF_0.1.0 && PYTHONPATH=. .venv/bin/python PATH/TO/generate.py

Each database has finished, canceled and queued jobs of every kind. Its manifest holds the API key, each
job's URL, every response at the time of the dump, and each unfinished job's response once completed.
"""

import io
import json
import lzma
import shutil
import sqlite3
import subprocess
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import onnx
import safetensors.torch
import torch
from pointproof.workers.runner import Runner
from responses import parse_response

from pointproof.client.jobs import AuditHandle
from pointproof.networks.packaging import package_model
from pointproof.settings import Settings
from pointproof.store.database import open_database
from pointproof.store.keys import create_key
from pointproof.training.run import train
from tests.furniture import write_furniture
from tests.service.servers import Postgres, program
from tests.store.local import local_api

DATA_DIRECTORY = Path(__file__).with_name("data")
CLOUD_FILES = [
    *(f"{name}.{suffix}" for name in ("clean", "adversarial") for suffix in ("ply", "npy", "xyz")),
    *("preview.png", "scene"),
]
ARCHITECTURE = {
    "name": "pointnet",
    "input_transform": False,
    "feature_transform": False,
    "widths": [16, 16, 32],
    "head": [16, 16],
}
# Our layer names → those of the common PyTorch PointNet, one of the checkpoint layouts that are imported.
CHECKPOINT_LAYERS = {
    "first.linear": "feat.conv1",
    "first.norm": "feat.bn1",
    "points.layers.0.linear": "feat.conv2",
    "points.layers.0.norm": "feat.bn2",
    "pooled.linear": "feat.conv3",
    "pooled.norm": "feat.bn3",
    "head.layers.0.linear": "fc1",
    "head.layers.0.norm": "bn1",
    "head.layers.1.linear": "fc2",
    "head.layers.1.norm": "bn2",
    "head.out.linear": "fc3",
}
RECIPE = {
    "card": {"name": "trained", "architecture": ARCHITECTURE, "points": 64},
    "stages": [{"points": 64, "epochs": 40}],
    "batch_size": 4,
    "validation_share": 0.15,
    "learning_rate": 0.01,
}
PGD = {"name": "pgd", "epsilon": 0.05, "steps": 4}
AUDIT = {"dataset": "furniture", "models": ["checkpoint"], "low_frequencies": [8], "batch_size": 6}
GATED_AUDIT = AUDIT | {
    "attacks": [PGD],
    "gate": {"kind": "linf", "size": 0.05},
    "min_robust_accuracy": 0.1,
}
SUITE = {
    "name": "custom",
    "version": 1,
    "gate": {"kind": "linf", "size": 0.05},
    "survivors_only": True,
    "attacks": [PGD | {"steps": 1}, PGD],
}


class MeanSquareClassifier(torch.nn.Module):
    """Predicts class 0 for a tall cloud, and class 1 for a wide one."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.tensor([[0.0, 20], [0, 0], [20, 0]]))

    def forward(self, points):
        return points.square().mean(1) @ self.weight


def zip_files(directory, pattern):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writer:
        for path in sorted(directory.glob(pattern)):
            writer.write(path, path.relative_to(directory))
    return archive.getvalue()


def build_uploads(directory):
    """Train the model in `data/`, and return each upload as (filename, content, spec)."""
    dataset_directory = write_furniture(directory / "furniture")
    card = train(RECIPE, dataset_directory, DATA_DIRECTORY / "model")
    (DATA_DIRECTORY / "recipe.json").write_text(json.dumps(RECIPE) + "\n")
    state = {}
    for key, tensor in safetensors.torch.load_file(DATA_DIRECTORY / "model/weights.safetensors").items():
        layer, _, parameter = key.rpartition(".")
        state[f"{CHECKPOINT_LAYERS[layer]}.{parameter}"] = tensor
    torch.save(state, checkpoint_path := directory / "checkpoint.pth")
    fields = {"classes": card.classes, "points": card.points}
    checkpoint_card, weights = package_model(
        checkpoint_path, fields | {"name": "checkpoint", "architecture": ARCHITECTURE}
    )
    onnx_card, content = package_model(MeanSquareClassifier(), fields | {"name": "graph"})
    model = onnx.load_from_string(content)
    graph = model.graph
    # The exporter records stack traces, which contain local paths.
    for item in model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer:
        item.ClearField("metadata_props")
    return {
        "checkpoint": ("weights", weights, checkpoint_card.model_dump(mode="json")),
        "onnx": ("weights", model.SerializeToString(), onnx_card.model_dump(mode="json")),
        "dataset": ("furniture.zip", zip_files(dataset_directory, "*/*.ply"), {}),
        "damaged-dataset": ("damaged.zip", zip_files(dataset_directory, "*/*"), {}),
        "shape": ("chair.ply", (dataset_directory / "Chair/Chair_0.ply").read_bytes(), {}),
    }


class Recorder:
    def __init__(self, settings, uploads):
        database = open_database(settings)
        with database.write() as session:
            self.api_key = create_key(session, "team")
        self.api, self.runner = local_api(settings, database), Runner(settings, "worker")
        self.api.headers["Authorization"] = f"Bearer {self.api_key}"
        self.uploads, self.job_urls = uploads, {}

    def submit_job(self, name, route, spec, upload=None, task_count=None, cancel=False):
        """Post a job, run `task_count` tasks (by default, all), and return its id."""
        if upload:
            filename, content, default_spec = self.uploads[upload]
            body = {"files": {"file": (filename, content)}, "data": {"spec": json.dumps(default_spec | spec)}}
        else:
            body = {"json": spec}
        response = self.api.post(route, **body)
        assert response.status_code == 202, response.text
        self.job_urls[name] = url = f"{route}/{response.json()['id']}"
        self.run_tasks(task_count)
        if cancel:
            self.api.post(f"{url}/cancel").raise_for_status()
        return response.json()["id"]

    def run_tasks(self, task_count=None):
        while task_count != 0 and self.runner.run_next():
            task_count = task_count and task_count - 1

    def submit_jobs(self):
        submit = self.submit_job
        submit("checkpoint", "/models", {}, "checkpoint")
        submit("onnx", "/models", {}, "onnx")
        submit("invalid-model", "/models", {"name": "invalid", "classes": ["a", "b", "c"]}, "onnx")
        submit("dataset", "/datasets", {}, "dataset")
        submit("damaged-dataset", "/datasets", {}, "damaged-dataset")
        prediction = {"model": "graph", "defenses": ["sor"]}
        attack = {"model": "checkpoint", "attack": PGD, "transfer_to": ["graph"], "defenses": ["sor"]}
        submit("prediction", "/predictions", prediction, "shape")
        submit("attack", "/attacks", attack, "shape")
        drop = {"model": "graph", "attack": {"name": "drop", "epsilon": 8, "steps": 2}, "up": "y"}
        submit("drop-attack", "/attacks", drop, "shape")
        audit_id = submit("audit", "/audits", GATED_AUDIT)
        baseline = AuditHandle(None, "audit", self.api.get(self.job_urls["audit"]).json()).job
        (DATA_DIRECTORY / "baseline.json").write_text(baseline.model_dump_json(indent=1), "utf-8")
        comparison = GATED_AUDIT | {"baseline": baseline.result.model_dump(mode="json")}
        submit("baseline-audit", "/audits", comparison)
        submit("suite-audit", "/audits", AUDIT | {"dataset": "damaged", "suite": SUITE, "defenses": ["sor"]})
        submit("external-audit", "/audits", AUDIT | {"adversarial": "furniture"})
        rescoring = {"clouds_from": audit_id, "models": ["graph"], "low_frequencies": [], "batch_size": 6}
        submit("rescoring-audit", "/audits", rescoring)

        submit("canceled-partial-audit", "/audits", GATED_AUDIT | {"seed": 1}, task_count=4, cancel=True)
        submit("canceled-partial-rescoring-audit", "/audits", rescoring, task_count=4, cancel=True)
        submit("running-audit", "/audits", GATED_AUDIT | {"seed": 2}, task_count=4)
        for status in "canceled", "queued":
            options = {"task_count": 0, "cancel": status == "canceled"}
            submit(f"{status}-model", "/models", {"name": f"{status}-graph"}, "onnx", **options)
            submit(f"{status}-dataset", "/datasets", {"name": f"{status}-furniture"}, "dataset", **options)
            submit(f"{status}-prediction", "/predictions", prediction, "shape", **options)
            submit(f"{status}-attack", "/attacks", attack, "shape", **options)
            submit(f"{status}-audit", "/audits", comparison, **options)
        submit("queued-rescoring-audit", "/audits", rescoring, task_count=0)
        zoo_attack = {"model": "pointnet-modelnet40", "attack": "noise"}
        submit("queued-zoo-attack", "/attacks", zoo_attack, "shape", task_count=0)

    def record_responses(self):
        urls = ["/attacks", "/predictions", "/audits", "/datasets", "/models/uploads"]
        urls += ["/models/checkpoint", "/models/graph", *self.job_urls.values()]
        for url in self.job_urls.values():
            job = self.api.get(url).json()
            if job["kind"] == "attack" and job["result"]:
                urls += [f"{url}/{name}" for name in CLOUD_FILES]
            if job["kind"] == "audit" and job["started_at"]:
                urls += [f"{url}/samples?limit=500", f"{url}/results.csv", f"{url}/adversarial.npz"]
                urls += [f"{url}/samples/0/1/{name}" for name in CLOUD_FILES]
            if job["kind"] == "audit" and job["status"] == "succeeded":
                urls.append(f"{url}/report.html")
        return {url: parse_response(self.api.get(url)) for url in urls}

    def complete_jobs(self):
        jobs = {name: self.api.get(url).json() for name, url in self.job_urls.items()}
        names = [name for name, job in jobs.items() if job["status"] not in ("succeeded", "failed")]
        for name in names:
            if jobs[name]["status"] == "canceled":
                self.api.post(f"{self.job_urls[name]}/resume").raise_for_status()
        self.run_tasks()
        return {name: self.api.get(self.job_urls[name]).json() for name in names}


def dump_sqlite(settings):
    with closing(sqlite3.connect(settings.home / "pointproof.db")) as connection:
        return connection.serialize()


def dump_postgres(settings):
    return subprocess.check_output([program("pg_dump"), "--no-owner", settings.database_url])


def write_fixture(name, settings, uploads, dump_database):
    recorder = Recorder(settings, uploads)
    recorder.submit_jobs()
    manifest = {"api_key": recorder.api_key, "job_urls": recorder.job_urls}
    manifest["responses"] = recorder.record_responses()
    (DATA_DIRECTORY / f"{name}.dump.xz").write_bytes(lzma.compress(dump_database(settings)))
    manifest["completed_jobs"] = recorder.complete_jobs()
    (DATA_DIRECTORY / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(manifest).encode()))


def main():
    shutil.rmtree(DATA_DIRECTORY, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        uploads = build_uploads(Path(directory))
        write_fixture("sqlite", Settings(home=directory), uploads, dump_sqlite)
        postgres = Postgres()
        try:
            write_fixture("postgres", Settings(database_url=postgres.new_database()), uploads, dump_postgres)
        finally:
            postgres.remove()


if __name__ == "__main__":
    main()
