"""Load a shared service while its workers are killed and frozen, and print the waiting times of small jobs.

Run `python -m tests.service.load`. It needs Postgres and Redis, which it starts on loopback.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import httpx
import numpy as np
import psutil

import pointproof
from pointproof import zoo
from pointproof.shapes.write import write_cloud
from pointproof.store import keys
from tests.factories import make_test_clouds
from tests.service.conftest import install_fault_plugin
from tests.service.deployment import MODEL, Deployment
from tests.service.servers import Postgres, wait_until

OWNERS, CLIENT_COUNT, WORKER_COUNT = ("ada", "bob", "cy", "dee"), 32, 4
LEASE_SECONDS, POINT_COUNT = 10, 64
ENDLESS_ATTACK = {"name": "aof", "steps": 100_000, "restarts": 9, "overshoot": None}
AUDIT_SPEC = {"dataset": "set", "models": ["small"], "low_frequencies": [], "check_accuracy": False}
# Each kind's fraction of the jobs, its route and its spec.
JOB_KINDS = {
    "Prediction": (0.65, "/predictions", {"model": "small"}),
    "Attack of 5 steps": (0.29, "/attacks", {"model": "small", "attack": "pgd:steps=5"}),
    "Audit of 1 shape": (0.05, "/audits", AUDIT_SPEC | {"attacks": ["pgd:steps=5"], "limit": 1}),
    "Attack of 300 steps": (0.01, "/attacks", {"model": "small", "attack": "transfer:steps=300"}),
}
CLOUDS = np.random.default_rng(0).normal(size=(400, POINT_COUNT, 3))


def add_owner(service, owner):
    """Create an owner with a small model and a data set, and return its key."""
    with service.database.write() as session:
        key = keys.create_key(session, owner)
    np.savez(path := service.directory / "set.npz", points=CLOUDS, labels=["chair"] * len(CLOUDS))
    with pointproof.Client(service.url, key) as client:
        card = {"name": "small", "points": POINT_COUNT, "point_range": (POINT_COUNT, POINT_COUNT)}
        client.add_model(zoo.get_zoo_directory(MODEL), **card)
        client.add_dataset(path).wait()
    return key


def run_job(http, job_index, kind):
    """Return the finished job. Only the documented 503 is retried."""
    _, path, spec = JOB_KINDS[kind]
    options = {"headers": {"Idempotency-Key": str(job_index)}}
    if path == "/audits":
        options["json"] = spec
    else:
        options |= {
            "files": {"file": ("a.npy", write_cloud(CLOUDS[0], {}, "npy"))},
            "data": {"spec": json.dumps(spec)},
        }

    def send_request(method, url, **options):
        while (response := http.request(method, url, **options)).status_code == 503:
            time.sleep(2)
        return response.raise_for_status()

    url = send_request("POST", path, **options).headers["location"]
    return send_request("GET", url, params={"wait": 1500}).json()


def inject_faults(service, stop_event, mean_interval_seconds, fault_counts):
    rng = random.Random(0)
    while not stop_event.wait(mean_interval_seconds * rng.uniform(0.5, 1.5)):
        fault = ("freeze", "kill a child", "kill a worker")[fault_counts.total() % 3]
        worker = rng.choice(service.workers)
        processes = [worker, *worker.children(recursive=True)]
        with suppress(psutil.NoSuchProcess):
            for process in processes[fault == "kill a child" :]:
                process.suspend() if fault == "freeze" else process.kill()
        fault_counts[fault] += 1
        if fault == "freeze":
            stop_event.wait(1.5 * LEASE_SECONDS)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()
        elif fault == "kill a worker":
            worker.wait()
            service.replace_dead_workers()


def run_mixed_jobs(service, job_count, fault_interval_seconds):
    owner_keys = [add_owner(service, owner) for owner in OWNERS]
    wait_until(lambda: len(service.fetch_rows("SELECT name FROM workers")) >= WORKER_COUNT, timeout=300)
    kinds = [kind for kind, (fraction, *_) in JOB_KINDS.items() for _ in range(round(fraction * job_count))]
    random.Random(0).shuffle(kinds)
    pending_jobs, stop_event = iter(list(enumerate(kinds))), threading.Event()
    statuses, fault_counts = [], Counter()

    def run_client(client_index):
        with httpx.Client(
            base_url=service.url,
            headers={"Authorization": f"Bearer {owner_keys[client_index % len(OWNERS)]}"},
            event_hooks={"response": [lambda response: statuses.append(response.status_code)]},
            timeout=1600,
            trust_env=False,
            verify=False,
        ) as http:
            return [(kind, run_job(http, job_index, kind)) for job_index, kind in pending_jobs]

    with (
        pointproof.Client(service.url, owner_keys[0]) as client,
        ThreadPoolExecutor(CLIENT_COUNT + 1) as pool,
    ):
        # One owner also keeps the workers busy throughout.
        background_jobs = [
            client.attack(CLOUDS[0], model="small", attack=ENDLESS_ATTACK | {"m": 16, "k": 8}),
            client.audit(**AUDIT_SPEC, attacks=["pgd:steps=20000"]),
        ]
        start_time = time.monotonic()
        injector = pool.submit(inject_faults, service, stop_event, fault_interval_seconds, fault_counts)
        try:
            results = [result for batch in pool.map(run_client, range(CLIENT_COUNT)) for result in batch]
        finally:
            stop_event.set()
        injector.result()
        print(
            f"{len(results):,} jobs in {time.monotonic() - start_time:.0f} s. Faults: {dict(fault_counts)}."
        )
        assert all(job.cancel().job.progress > 0 for job in background_jobs)
    events = Counter(record["message"] for record in service.read_log_records())
    print(f"Responses: {dict(Counter(statuses))}.")
    print({name: events[name] for name in ("task yielded", "task requeued", "prediction process started")})
    check_results(service, results, len(kinds))
    print_waiting_times(results)


def check_results(service, results, job_count):
    """Each request made one job, which succeeded, and equal requests gave equal results."""
    assert Counter(job["status"] for _, job in results) == {"succeeded": job_count}
    query = "SELECT id FROM jobs WHERE length(idempotency_key) < 10"  # the client's own keys are UUIDs
    assert sorted(row.id for row in service.fetch_rows(query)) == sorted(job["id"] for _, job in results)
    digests, outcomes = defaultdict(list), defaultdict(set)
    for row in service.fetch_rows("SELECT job_id, adversarial_digest FROM clouds ORDER BY position, run"):
        digests[row.job_id].append(row.adversarial_digest)
    for kind, job in results:
        outcomes[kind].add((*digests[job["id"]], job["result"].get("confidence")))
    assert all(len(values) == 1 for values in outcomes.values()), outcomes
    print("Every job succeeded once, and equal requests gave equal results.")


def compute_elapsed_seconds(job, field):
    return (datetime.fromisoformat(job[field]) - datetime.fromisoformat(job["created_at"])).total_seconds()


def print_waiting_times(results):
    print("\n| Job | Count | Until it starts (median, p95, max) | Until it ends |\n|---|---|---|---|")
    for kind in JOB_KINDS:
        jobs = [job for job_kind, job in results if job_kind == kind]
        cells = [
            np.percentile([compute_elapsed_seconds(job, field) for job in jobs], [50, 95, 100])
            for field in ("started_at", "ended_at")
        ]
        print(f"| {kind} | {len(jobs)} |", *(", ".join(f"{x:.1f}" for x in cell) + " s |" for cell in cells))


def measure_one_busy_worker(service):
    """Print how long a prediction and a cancel take on the embedded service's only worker."""
    client, cloud = service.client, make_test_clouds()[0]

    def start_attack(**spec):
        job = client.attack(cloud, model=MODEL, **spec)
        wait_until(lambda: job.refresh().status == "running")
        return job

    def time_prediction():
        job = client.predict(cloud, model=MODEL).wait().job
        return (job.ended_at - job.created_at).total_seconds()

    client.attack(cloud, model=MODEL, attack="aof:steps=2").wait()  # loads the model and the kernels
    job = start_attack(attack="pgd:steps=1000")
    estimate = wait_until(lambda: job.refresh().job.seconds_left)
    start_time = time.monotonic()
    job.wait()
    actual_seconds = time.monotonic() - start_time
    print(f"\nAn attack's first `seconds_left` was {estimate:.1f}, and it took {actual_seconds:.1f} s more.")
    print("\n| On one busy worker | Slowest |\n|---|---|")
    job = start_attack(attack=ENDLESS_ATTACK)
    slowest_seconds = max(time_prediction() for _ in range(3))
    print(f"| A prediction behind `aof` with 100,000 steps | {slowest_seconds:.1f} s |")
    job.cancel()
    (service.directory / "block").touch()
    job = start_attack(attack={"name": "fault-injection", "mode": "hang"})
    print(f"| A prediction behind a plug-in that never yields | {time_prediction():.1f} s |")
    (service.directory / "block").unlink()
    job.wait()
    job = start_attack(attack={"name": "pgd", "adaptive": True, "draws": 4}, defenses=["onet-opt"])
    time.sleep(5)  # into its first step
    start_time = time.monotonic()
    job.cancel()
    wait_until(
        lambda: ("task aborted", job.id) in [(r["message"], r.get("job")) for r in service.read_log_records()]
    )
    print(f"| Canceling an adaptive attack through `onet-opt` | {time.monotonic() - start_time:.1f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="a multiple of 100, or 0 to skip them")
    parser.add_argument("--fault-interval", type=float, default=12, help="mean seconds between faults")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for subdirectory in "distributed", "embedded", "site":
            (directory / subdirectory).mkdir()
        if arguments.jobs:
            postgres = Postgres()
            try:
                options = {"workers": WORKER_COUNT, "POINTPROOF_LEASE_SECONDS": str(LEASE_SECONDS)}
                with closing(Deployment(directory / "distributed", postgres, **options)) as service:
                    run_mixed_jobs(service, arguments.jobs, arguments.fault_interval)
            finally:
                postgres.remove()
        with closing(
            Deployment(directory / "embedded", PYTHONPATH=install_fault_plugin(directory / "site"))
        ) as service:
            measure_one_busy_worker(service)


if __name__ == "__main__":
    main()
