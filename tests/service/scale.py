"""Large inputs through a real service, at one size and at ten times that: `python -m tests.service.scale`.

It needs about 10 GB of disk, so it is not part of the test suite.
"""

import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tests.factories import make_test_clouds
from tests.service.deployment import MODEL, Deployment
from tests.service.servers import Postgres

RNG = np.random.default_rng(0)


def format_rows(table, pattern):
    return (f"{pattern}\n" * len(table)) % tuple(table.ravel().tolist())


def write_scan(directory, point_count):
    block = format_rows(RNG.normal(size=(50_000, 3)), "%.6f %.6f %.6f")
    (path := directory / "scan.xyz").write_text(block * (point_count // 50_000))
    return path


def write_torus(directory, triangle_count):
    """Write a torus as a grid with 1,000 rows."""
    column_count = triangle_count // 2000
    u, v = (2 * np.pi * angles.ravel() for angles in np.mgrid[0:1:1000j, 0 : 1 : column_count * 1j])
    torus = np.column_stack([(3 + np.cos(v)) * np.cos(u), (3 + np.cos(v)) * np.sin(u), np.sin(v)])
    corners = np.arange(len(torus))[:, None] + [0, 1, column_count, 1, column_count + 1, column_count]
    vertices, faces = (
        format_rows(torus, "%.6f %.6f %.6f"),
        format_rows(corners.reshape(-1, 3) % len(torus), "3 %d %d %d"),
    )
    (path := directory / "mesh.off").write_text(
        f"OFF\n{triangle_count // 2} {triangle_count} 0\n{vertices}{faces}"
    )
    return path


def write_archive(directory, megabytes):
    cloud = RNG.normal(size=(10**6 // 24, 3))
    with zipfile.ZipFile(path := directory / "set.zip", "w") as zipped:
        for index in range(megabytes):
            with zipped.open(f"class{index % 40}/{index}.npy", "w") as member:
                np.save(member, cloud + index)
    return path


def measure_usage(service):
    """Return the CPU seconds and resident bytes of the API, the workers and their children."""
    seconds = resident = 0
    for parent in service.api, *service.workers:
        for process in parent, *parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:2])
                resident += process.memory_info().rss
    return np.array([seconds, resident])


def measure_workload(service, name, workload):
    """Run `workload` while another client posts a small cloud twice a second."""
    initial_usage, start_time, small_cloud = measure_usage(service), time.monotonic(), make_test_clouds()[0]
    peak, latencies = initial_usage[1], []
    with ThreadPoolExecutor() as pool:

        def post_predictions():
            while not wait([workload_future], 0.5).done:
                request_time = time.monotonic()
                service.client.predict(small_cloud, model=MODEL)
                latencies.append(time.monotonic() - request_time)

        workload_future = pool.submit(workload)
        prediction_future = pool.submit(post_predictions)
        while not wait([workload_future], 0.1).done:
            peak = max(peak, measure_usage(service)[1])
    prediction_future.result()
    print(
        f"{name}: {time.monotonic() - start_time:.1f} s, "
        f"{measure_usage(service)[0] - initial_usage[0]:.1f} s of CPU, "
        f"{initial_usage[1] / 1e6:.0f} to {peak / 1e6:.0f} MB; "
        f"other posts: median {np.median(latencies or [0]):.2f} s, "
        f"slowest {max(latencies, default=0):.2f} s",
        flush=True,
    )
    return workload_future.result()


def main(kind="embedded"):
    with ExitStack() as stack:
        directory, postgres = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if kind == "distributed":
            stack.callback((postgres := Postgres()).remove)
        service = stack.enter_context(closing(Deployment(directory, postgres, workers=1)))
        client = service.client
        client.predict(write_scan(directory, 50_000), model=MODEL).wait()

        def run_job(path):
            if path.suffix == ".zip":
                return client.add_dataset(path).wait()
            return client.attack(path, model=MODEL, attack="noise").wait()

        def delete_job(job):
            job.delete()
            while service.fetch_rows("SELECT 1 FROM blobs WHERE free_after IS NOT NULL LIMIT 1"):
                time.sleep(0.5)

        for write_input, base_size in (write_scan, 500_000), (write_torus, 200_000), (write_archive, 200):
            for size in base_size, 10 * base_size:
                job = measure_workload(
                    service,
                    f"{write_input.__name__} {size:,}",
                    partial(run_job, write_input(directory, size)),
                )
                measure_workload(service, "  deleting it", partial(delete_job, job))


if __name__ == "__main__":
    main(*sys.argv[1:])
