import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from pointproof import zoo
from pointproof.shapes.write import write_cloud
from tests.service.deployment import MODEL
from tests.service.servers import wait_until

JOB_COUNT, CLIENT_COUNT = 64, 16


def test_each_concurrent_job_is_executed_exactly_once(service):
    card = {"name": "small", "points": 32, "point_range": (32, 32)}
    service.client.add_model(zoo.get_zoo_directory(MODEL), **card)
    # Fewer files than jobs, so that jobs also race to store the same blobs.
    files = [write_cloud(cloud, {}, "npy") for cloud in np.random.default_rng(0).normal(size=(5, 32, 3))]

    def run_client(client_index):
        # No retries, so that every error response fails the test.
        with httpx.Client(base_url=service.url, timeout=250, trust_env=False, verify=False) as http:
            return [run_job(http, seed) for seed in range(client_index, JOB_COUNT, CLIENT_COUNT)]

    def run_job(http, seed):
        path, spec = ("/predictions", {}) if seed % 4 else ("/attacks", {"attack": "noise"})
        form = {"spec": json.dumps(spec | {"model": "small", "seed": seed})}
        accepted = http.post(path, files={"file": ("load.npy", files[seed % len(files)])}, data=form)
        assert accepted.status_code == 202, accepted.text
        job = http.get(accepted.headers["location"], params={"wait": 240}).raise_for_status().json()
        assert (job["status"], job["spec"]["seed"]) == ("succeeded", seed)
        return job["id"]

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        job_ids = {job_id for ids in pool.map(run_client, range(CLIENT_COUNT)) for job_id in ids}
    # One row per task: a duplicated job or task, or a crash and retry, changes the list.
    task_rows = service.fetch_rows(
        "SELECT job_id, tasks.status, crashes FROM tasks JOIN jobs ON jobs.id = job_id "
        "WHERE filename = 'load.npy'"
    )
    assert sorted(map(tuple, task_rows)) == [(job_id, "done", 0) for job_id in sorted(job_ids)]
    assert len(task_rows) == JOB_COUNT

    def list_logged_jobs(message):
        records = service.read_log_records()
        return sorted(
            record["job"] for record in records if record["message"] == message and record["job"] in job_ids
        )

    wait_until(lambda: len(list_logged_jobs("task done")) >= JOB_COUNT)
    assert list_logged_jobs("task started") == list_logged_jobs("task done") == sorted(job_ids)
